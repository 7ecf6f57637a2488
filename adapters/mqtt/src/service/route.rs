//! How one function's calls become messages, and messages its answers. There is no I/O here.

use bytes::Bytes;
use rumqttc_v5::PublishProperties;
use transom_sdk::plain::{self, Outputs};
use transom_sdk::{BodyTemplate, Call, CallError, Column, Decoder, Error, Function, OptionError};
use transom_sdk::{Options, Reading, Schema, Template, Text, Type, Value, excerpt};

use crate::client::Message;
use crate::topic;

/// What templates may name beside a function's inputs.
const EXTRAS: [&str; 3] = ["call", "gateway", "key"];

/// Calls are spread over this many response topics, so that few of them look at each answer.
const REPLY_TOPICS: u32 = 16;

pub type Rows = Vec<Vec<Value>>;

pub struct Route {
    pub name: Text,
    topic: Template,
    payload: Option<BodyTemplate>,
    pub reply: Reply,
    outputs: Outputs,
    /// Where an answer says what went wrong.
    error: Option<Picker>,
}

pub enum Reply {
    /// It is a command.
    None,
    /// By MQTT 5's response topic and correlation data.
    Correlated,
    /// On this topic, with the call's number at this place.
    Numbered(Template, Picker),
    /// The next message on this topic that has any of the outputs.
    Next(Template),
}

/// One call, ready to send.
pub struct Request {
    pub topic: String,
    pub payload: Bytes,
    pub properties: PublishProperties,
    pub reply_topic: Option<String>,
}

impl Route {
    pub fn new(
        function: &Function,
        base: Option<&str>,
        options: &mut Options,
    ) -> Result<Self, OptionError> {
        let key = |name| Options::key(&function.name, name);
        let names: Vec<_> = function.inputs.iter().map(|it| &*it.name).chain(EXTRAS).collect();
        let parse_topic = |text: &str| {
            let template = Template::parse(text, &names)?;
            topic::render(&template, &[]).map(|_| template)
        };
        let topic = super::member_topic(&function.name, base, options, parse_topic)?;
        let payload = options.parsed_with(&key("payload"), |it| BodyTemplate::parse(it, &names))?;
        let reply = options.parsed_with(&key("reply"), |text| match text {
            "none" if !function.is_action => Err(Error::new("only an ACTION can do without one")),
            "none" => Ok(None),
            _ => parse_topic(text).map(Some),
        })?;
        let reply = match (reply, Picker::new(&key("match"), options)?) {
            (Some(Some(topic)), Some(place)) => Reply::Numbered(topic, place),
            (Some(Some(topic)), None) => Reply::Next(topic),
            (_, Some(_)) if !options.is_secret(&key("reply")) => {
                let why = format!("it needs a topic in `{}`", key("reply"));
                return Err(OptionError::invalid(&key("match"), why));
            }
            (Some(None), _) => Reply::None,
            (None, _) => Reply::Correlated,
        };
        let (outputs, error) =
            (Outputs::new(function, options)?, Picker::new(&key("error"), options)?);
        Ok(Self { name: function.name.clone(), topic, payload, reply, outputs, error })
    }

    /// `number` tells this call from all others, and `gateway` this gateway.
    pub fn request(&self, call: &Call, number: u32, gateway: &str) -> Result<Request, Error> {
        let extras = [i64::from(number).into(), gateway.into(), call.key.as_str().into()];
        let values = [&call.inputs[..], &extras].concat();
        let payload = self.payload.as_ref().map(|template| template.fill(&values).content);
        let mut properties = PublishProperties::default();
        if call.function.is_action {
            properties.user_properties.push(("key".to_owned(), call.key.to_string()));
        }
        let reply_topic = match &self.reply {
            Reply::None => None,
            Reply::Numbered(topic, _) | Reply::Next(topic) => Some(topic::render(topic, &values)?),
            Reply::Correlated => {
                properties.correlation_data = Some(number.to_string().into());
                properties.response_topic =
                    Some(format!("{gateway}/reply/{}", number % REPLY_TOPICS));
                properties.response_topic.clone()
            }
        };
        Ok(Request {
            topic: topic::render(&self.topic, &values)?,
            payload: payload.unwrap_or_else(|| plain::inputs(call)),
            properties,
            reply_topic,
        })
    }

    /// The outcome, if `message` on the reply topic is the answer to call `number`.
    pub fn answer(&self, number: u32, message: Message) -> Option<Result<Rows, CallError>> {
        let number = number.to_string();
        let is_ours = match &self.reply {
            Reply::Numbered(_, place) => {
                place.pick(&message.payload).is_some_and(|it| *it == number)
            }
            Reply::Correlated => message.correlation.is_some_and(|data| data == number),
            Reply::None | Reply::Next(_) => true,
        };
        if message.is_retained || !is_ours {
            return None;
        }
        let complaint = self.error.as_ref().and_then(|place| place.pick(&message.payload));
        if let Some(words) = complaint.filter(|words| !matches!(words.as_str(), "" | "false")) {
            let why = format!("the device refused: {}", excerpt(&*words));
            return Some(Err(CallError::Refused(Error::new(why))));
        }
        let rows = self.outputs.rows(message.payload);
        let is_blank = |rows: &Rows| rows.iter().flatten().all(Value::is_null);
        // Devices that cannot number their answers also report other things on the same topic.
        let is_other = matches!(self.reply, Reply::Next(_)) && rows.as_ref().is_ok_and(is_blank);
        (!is_other).then_some(rows)
    }
}

/// Reads the text at the path that an option gives.
pub struct Picker(Decoder);

impl Picker {
    fn new(name: &str, options: &mut Options) -> Result<Option<Self>, OptionError> {
        let mut none = Options::new(Vec::new(), options.zone().clone());
        options.parsed_with(name, |path| {
            let mut column = Column::new(name, Type::Text);
            column.path = Some(path.into());
            let decoder = Decoder::new(&Schema::new("", vec![column], true), &[], &mut none);
            decoder.map(Self).map_err(|_| "expected a path, such as '$.id'")
        })
    }

    fn pick(&self, payload: &[u8]) -> Option<Text> {
        match self.0.decode("", &[], payload).readings.first()? {
            Reading::Row(row) => row.first()?.as_ref()?.as_text().cloned(),
            _ => None,
        }
    }
}
