//! The properties of each of Home Assistant's components.

use serde_json::Value as Tree;
use transom_sdk::{Error, excerpt};

use super::config::Config;
use crate::discovery::device::Property;
use crate::discovery::payload::{Command, Form, JAMMED, Report, Scale, Source, Target, Word};

/// The keys of a topic and of its template.
type Keys<'a> = [&'a str; 2];

const STATE: Keys = ["state_topic", "value_template"];
const COMMAND: Keys = ["command_topic", "command_template"];

pub fn properties(component: &str, config: &Config) -> Result<Vec<Property>, Error> {
    let state = || Builder::new(config, "state");
    let text = |form: Form| state().reports(STATE, form.clone()).takes(COMMAND, form);
    let press = |key, usual| Form::Only(vec![Word::flag(config.word(key, usual), true)]);
    let builders = match component {
        "sensor" => {
            let is_numeric = config.text("unit_of_measurement").or(config.text("state_class"));
            vec![
                state()
                    .reports(STATE, is_numeric.map_or(choice(config, "options"), |_| Form::NUMBER)),
            ]
        }
        "binary_sensor" => vec![state().reports(STATE, on_off_states(config))],
        "switch" => vec![on_off(config)],
        "number" => vec![text(range(config, "min", "max"))],
        "select" => vec![text(choice(config, "options"))],
        "text" | "date" | "datetime" | "time" => vec![text(Form::Any)],
        "button" => vec![state().takes(COMMAND, press("payload_press", "PRESS")).momentary()],
        "scene" => vec![state().takes(COMMAND, press("payload_on", "ON"))],
        "event" => {
            vec![state().reports(STATE, choice(config, "event_types")).at("event_type").momentary()]
        }
        "device_automation" | "tag" => {
            let topic = ["topic", "value_template"];
            vec![
                Builder::new(config, "trigger")
                    .reports(topic, choice(config, "payload"))
                    .momentary(),
            ]
        }
        "update" => {
            let version = Builder::new(config, "installed_version").reports(STATE, Form::Any);
            vec![version.at("installed_version")]
        }
        "light" => light(config),
        "fan" => fan(config),
        "siren" => siren(config),
        "lock" => vec![lock(config)],
        "cover" => cover(config),
        "valve" => valve(config),
        "climate" | "water_heater" | "humidifier" => climate(component, config),
        _ => {
            let component = excerpt(component);
            return Err(Error::new(format!("the component `{component}` is not supported")));
        }
    };
    let mut properties = builders.into_iter().map(Builder::build).collect::<Result<Vec<_>, _>>()?;
    properties.retain(|property| property.report.is_some() || property.command.is_some());
    match properties.is_empty() {
        true => Err(Error::new("its config has no topic for a state or a command")),
        false => Ok(properties),
    }
}

fn on_off<'a>(config: &'a Config) -> Builder<'a> {
    let template = config.text("state_value_template").map_or(STATE[1], |_| "state_value_template");
    let words = Word::pair(config.word("payload_on", "ON"), config.word("payload_off", "OFF"));
    let state = Builder::new(config, "state").reports([STATE[0], template], on_off_states(config));
    state.takes(COMMAND, Form::Known(words))
}

fn on_off_states(config: &Config) -> Form {
    let word =
        |state, payload, usual| config.get(state).cloned().unwrap_or(config.word(payload, usual));
    Form::Only(Word::pair(
        word("state_on", "payload_on", "ON"),
        word("state_off", "payload_off", "OFF"),
    ))
}

fn light<'a>(config: &'a Config) -> Vec<Builder<'a>> {
    let scale = scale(0.0, config.number("brightness_scale").unwrap_or(255.0), 255.0);
    let brightness = Builder::new(config, "brightness");
    match config.text("schema") {
        Some("json") => {
            let modes = config.list("supported_color_modes");
            let is_dimmable = config.is_set("brightness") || modes.iter().any(|it| it != "onoff");
            let brightness = brightness.reports(STATE, scale.clone()).takes(COMMAND, scale);
            let brightness = is_dimmable.then(|| brightness.member("brightness").needs_on(true));
            brightness.into_iter().chain([on_off(config).member("state")]).collect()
        }
        Some("template") => {
            let words = || Word::pair("on".into(), "off".into());
            let state = Builder::new(config, "state")
                .reports([STATE[0], "state_template"], Form::Only(words()))
                .takes(COMMAND, Form::Only(words()))
                .templates("command_on_template", "command_off_template");
            let is_dimmable = config.get("brightness_template").is_some();
            let brightness = brightness.reports([STATE[0], "brightness_template"], scale.clone());
            let brightness =
                brightness.takes(COMMAND, scale).target(Target::Variable).needs_on(true);
            is_dimmable.then_some(brightness).into_iter().chain([state]).collect()
        }
        _ => {
            // Such a light is turned on by its brightness, and "on" would set that to the full.
            let needs_on = config.text("on_command_type") != Some("brightness");
            vec![brightness.under("brightness", scale).needs_on(needs_on), on_off(config)]
        }
    }
}

fn fan<'a>(config: &'a Config) -> Vec<Builder<'a>> {
    let slowest = config.number("speed_range_min").unwrap_or(1.0);
    let speeds = scale(slowest - 1.0, config.number("speed_range_max").unwrap_or(100.0), 100.0);
    let (on, off) = ("payload_oscillation_on", "payload_oscillation_off");
    let words = Word::pair(config.word(on, "oscillate_on"), config.word(off, "oscillate_off"));
    vec![
        Builder::new(config, "percentage").under("percentage", speeds),
        Builder::new(config, "preset_mode").under("preset_mode", choice(config, "preset_modes")),
        Builder::new(config, "oscillation").under("oscillation", Form::Only(words)),
        on_off(config),
    ]
}

fn siren<'a>(config: &'a Config) -> Vec<Builder<'a>> {
    let state = on_off(config).at("state");
    let has_template = config.text(COMMAND[1]).is_some();
    let state = match (has_template, config.text("command_off_template")) {
        (true, Some(_)) => state.templates(COMMAND[1], "command_off_template"),
        (true, None) => state,
        (false, _) => state.target(Target::Member("state".into())),
    };
    let options = [
        ("tone", Form::Any),
        ("duration", Form::Number { min: 0.0, max: f64::MAX }),
        ("volume_level", Form::Number { min: 0.0, max: 1.0 }),
    ];
    let options = options.map(|(name, form)| {
        let target = if has_template { Target::Variable } else { Target::Member(name.into()) };
        Builder::new(config, name).takes(COMMAND, form).target(target).needs_on(true)
    });
    options.into_iter().chain([state]).collect()
}

fn lock<'a>(config: &'a Config) -> Builder<'a> {
    let state = |name: &'static str, flag, obeys| {
        let raw = config.word(&format!("state_{name}"), &name.to_uppercase());
        Word { raw, name: Some(name), flag: Some(flag), obeys }
    };
    let states = vec![
        state("locked", true, Some(true)),
        state("unlocked", false, Some(false)),
        state("open", false, Some(false)),
        state("locking", false, None),
        state("unlocking", false, None),
        state("opening", false, None),
        state(JAMMED, false, None),
    ];
    let mut commands = vec![
        Word::flag(config.word("payload_lock", "LOCK"), true).named("lock"),
        Word::flag(config.word("payload_unlock", "UNLOCK"), false).named("unlock"),
    ];
    commands.extend(config.get("payload_open").map(|raw| Word::plain(raw.clone()).named("open")));
    let state = Builder::new(config, "state").reports(STATE, Form::Only(states));
    state.takes(COMMAND, Form::Only(commands))
}

fn cover<'a>(config: &'a Config) -> Vec<Builder<'a>> {
    let (positions, tilts) = (positions(config), percent(config, "tilt_min", "tilt_max"));
    let position = Builder::new(config, "position")
        .reports(["position_topic", "position_template"], positions.clone())
        .takes(["set_position_topic", "set_position_template"], positions);
    let tilt = Builder::new(config, "tilt")
        .reports(["tilt_status_topic", "tilt_status_template"], tilts.clone())
        .takes(["tilt_command_topic", "tilt_command_template"], tilts);
    vec![position.at("position"), tilt.also("tilt_position"), open_closed(config, Some("STOP"))]
}

fn valve<'a>(config: &'a Config) -> Vec<Builder<'a>> {
    if !config.is_set("reports_position") {
        return vec![open_closed(config, None).at("state")];
    }
    let end = |key, usual| Tree::from(config.number(key).unwrap_or(usual) as i64);
    let ends = Word::pair(end("position_open", 100.0), end("position_closed", 0.0));
    let position =
        Builder::new(config, "position").reports(STATE, positions(config)).at("position");
    vec![
        position.takes(COMMAND, positions(config)),
        Builder::new(config, "state").takes(COMMAND, Form::Only(ends)),
    ]
}

fn open_closed<'a>(config: &'a Config, usual_stop: Option<&str>) -> Builder<'a> {
    let state = |name: &'static str, flag, obeys| Word {
        raw: config.word(&format!("state_{name}"), name),
        name: Some(name),
        flag,
        obeys,
    };
    let states = vec![
        state("open", Some(true), Some(true)),
        state("closed", Some(false), Some(false)),
        state("opening", Some(true), Some(true)),
        state("closing", Some(true), Some(false)),
        state("stopped", None, None),
    ];
    // A payload that is null is a command that the device lacks.
    let command = |name: &'static str, usual: Option<&str>, flag| {
        let raw = config.entry(&format!("payload_{name}")).cloned().or(usual.map(Tree::from));
        Some(Word { raw: raw.filter(|it| !it.is_null())?, name: Some(name), flag, obeys: None })
    };
    let commands = [
        command("open", Some("OPEN"), Some(true)),
        command("close", Some("CLOSE"), Some(false)),
        command("stop", usual_stop, None),
    ];
    let state = Builder::new(config, "state").reports(STATE, Form::Only(states));
    state.takes(COMMAND, Form::Only(commands.into_iter().flatten().collect()))
}

/// No property is just `temperature` or `action`, or a thermostat would pass for a thermometer
/// that reads its setpoint, or for a button.
fn climate<'a>(component: &str, config: &'a Config) -> Vec<Builder<'a>> {
    let (new, degrees) =
        (|name| Builder::new(config, name), || range(config, "min_temp", "max_temp"));
    let current = |name| {
        new(name).reports([&format!("{name}_topic"), &format!("{name}_template")], Form::NUMBER)
    };
    let mode = |name| new(name).under(name, choice(config, &format!("{name}s")));
    let words = Word::pair(config.word("payload_on", "ON"), config.word("payload_off", "OFF"));
    let power = ["power_command_topic", "power_command_template"];
    vec![
        current("current_temperature"),
        current("current_humidity"),
        new("target_temperature").under("temperature", degrees()),
        new("target_temperature_low").under("temperature_low", degrees()),
        new("target_temperature_high").under("temperature_high", degrees()),
        new("target_humidity")
            .under("target_humidity", range(config, "min_humidity", "max_humidity")),
        mode("mode"),
        mode("fan_mode"),
        mode("swing_mode"),
        mode("preset_mode"),
        new("hvac_action").reports(["action_topic", "action_template"], Form::Any),
        match component {
            "humidifier" => on_off(config),
            _ => new("state").takes(power, Form::Only(words)),
        },
    ]
}

/// One of the values that `key` lists, or anything if it lists none.
fn choice(config: &Config, key: &str) -> Form {
    match config.list(key) {
        [] => Form::Any,
        values => Form::Only(values.iter().cloned().map(Word::plain).collect()),
    }
}

fn range(config: &Config, min: &str, max: &str) -> Form {
    let (min, max) = (config.number(min), config.number(max));
    Form::Number { min: min.unwrap_or(f64::MIN), max: max.unwrap_or(f64::MAX) }
}

fn positions(config: &Config) -> Form {
    percent(config, "position_closed", "position_open")
}

fn percent(config: &Config, zero: &str, full: &str) -> Form {
    scale(config.number(zero).unwrap_or(0.0), config.number(full).unwrap_or(100.0), 100.0)
}

fn scale(zero: f64, full: f64, top: f64) -> Form {
    if zero == full { Form::NUMBER } else { Form::Scaled(Scale { zero, full, top }) }
}

/// Makes a property of those of its topics that a config has.
struct Builder<'a> {
    config: &'a Config<'a>,
    property: Property,
    fault: Option<Error>,
}

impl<'a> Builder<'a> {
    fn new(config: &'a Config, name: &str) -> Self {
        Self { config, property: Property::default(), fault: None }.also(name)
    }

    fn also(mut self, name: &str) -> Self {
        self.property.names.push(name.to_owned());
        self
    }

    fn reports(mut self, [topic, template]: Keys, form: Form) -> Self {
        let source = Source::Text { template: self.config.template(template), member: None };
        self.property.is_binary |= form.word_for(false).is_some();
        match self.config.filter(topic) {
            Ok(topic) => self.property.report = topic.map(|topic| Report { topic, source, form }),
            Err(why) => self.fault = Some(why),
        }
        self
    }

    fn takes(mut self, [topic, template]: Keys, form: Form) -> Self {
        let target = self.config.template(template).map_or(Target::Whole, Target::Template);
        self.property.is_binary |= form.word_for(false).is_some();
        self.property.command =
            self.config.topic(topic).map(|topic| Command { topic, target, form });
        self
    }

    /// Has the topics and templates whose keys start with `prefix`.
    fn under(self, prefix: &str, form: Form) -> Self {
        let key = |rest| format!("{prefix}_{rest}");
        let templates = [key("state_template"), key("value_template")];
        let template = templates.iter().find(|it| self.config.get(it).is_some());
        let reported = match &form {
            // A thermostat may report a mode that it cannot be put in.
            Form::Only(words) if words.iter().all(|it| it.flag.is_none()) => Form::Any,
            _ => form.clone(),
        };
        self.reports([&key("state_topic"), template.map_or("", String::as_str)], reported)
            .takes([&key("command_topic"), &key("command_template")], form)
    }

    /// The value is reported bare, or under `key` in a JSON object.
    fn at(mut self, key: &'static str) -> Self {
        if let Some(Report { source: Source::Text { member, .. }, .. }) = &mut self.property.report
        {
            *member = Some(key);
        }
        self
    }

    /// The value is reported and set under `key` in a JSON object.
    fn member(self, key: &'static str) -> Self {
        self.at(key).target(Target::Member(key.to_owned()))
    }

    fn target(mut self, target: Target) -> Self {
        if let Some(command) = &mut self.property.command {
            command.target = target;
        }
        self
    }

    fn templates(mut self, on: &str, off: &str) -> Self {
        match self.config.template(on).zip(self.config.template(off)) {
            Some(both) => return self.target(Target::Templates(both.into())),
            None => self.fault = Some(Error::new(format!("it lacks `{on}` or `{off}`"))),
        }
        self
    }

    fn needs_on(mut self, needs_on: bool) -> Self {
        self.property.needs_on = needs_on;
        self
    }

    fn momentary(mut self) -> Self {
        self.property.is_momentary = true;
        self
    }

    fn build(self) -> Result<Property, Error> {
        self.fault.map_or(Ok(self.property), Err)
    }
}
