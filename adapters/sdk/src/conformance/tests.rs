//! The kit passes a sound adapter, and names the flaw of each unsound one.

use std::sync::Mutex;

use super::*;
use crate::testing::action;
use crate::{Call, CallError, Error, Service, ServiceLink, Type, Value};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    CallsSilenceARefusal,
    TakesALateAnswer,
    BelievesNoise,
    PingsNothing,
    NeverReconnects,
    LeavesATask,
}

/// A device that echoes, and its adapter, in one.
struct Echo {
    flaw: Flaw,
    behaviour: Mutex<Behaviour>,
    unread_answer: Mutex<Option<Vec<Value>>>,
}

#[async_trait]
impl Device for Echo {
    async fn behave(&self, how: Behaviour) {
        let mut behaviour = self.behaviour.lock().unwrap();
        if !(*behaviour == Behaviour::Off && self.flaw == Flaw::NeverReconnects) {
            *behaviour = how;
        }
    }
}

#[async_trait]
impl Service for Echo {
    async fn call(&self, _: &Arc<dyn Host>, call: &Call) -> Result<Vec<Vec<Value>>, CallError> {
        let behaviour = *self.behaviour.lock().unwrap();
        match (behaviour, self.flaw) {
            (Behaviour::Well, Flaw::TakesALateAnswer) => {
                let late = self.unread_answer.lock().unwrap().take();
                Ok(vec![late.unwrap_or_else(|| call.inputs.clone())])
            }
            (Behaviour::Well, _) => Ok(vec![call.inputs.clone()]),
            (Behaviour::Slow, _) => {
                *self.unread_answer.lock().unwrap() = Some(call.inputs.clone());
                std::future::pending().await
            }
            (Behaviour::Hung, Flaw::CallsSilenceARefusal) => {
                Err(CallError::Refused(Error::new("no")))
            }
            (Behaviour::Hung, _) => std::future::pending().await,
            (Behaviour::Garbage, Flaw::BelievesNoise) => Ok(vec![vec![Value::Null]]),
            (Behaviour::Garbage, _) => Err(CallError::Unclear(Error::new("noise"))),
            (Behaviour::Off, _) => Err(CallError::Unreachable(Error::new("gone"))),
        }
    }

    async fn ping(&self, _: &Arc<dyn Host>) -> Result<(), Error> {
        let is_well = *self.behaviour.lock().unwrap() == Behaviour::Well;
        (is_well || self.flaw == Flaw::PingsNothing).then_some(()).ok_or_else(|| Error::new("gone"))
    }

    async fn watch(&self, _: &Arc<dyn Host>, link: Arc<dyn ServiceLink>) {
        if self.flaw == Flaw::LeavesATask {
            tokio::spawn(async move {
                std::future::pending::<()>().await;
                drop(link);
            });
        }
    }

    fn address(&self) -> String {
        "echo".into()
    }
}

async fn verdict(flaw: Flaw, waived: Option<Check>) -> Option<Check> {
    let (behaviour, unread_answer) = (Behaviour::Well.into(), None.into());
    let echo = Arc::new(Echo { flaw, behaviour, unread_answer });
    let function = Arc::new(action("echo", &[("x", Type::Text)], &[("x", Type::Text)]));
    let case =
        |x: &str| Case::new(Call::new(function.clone(), vec![x.into()], x), vec![vec![x.into()]]);
    let kit = waived.into_iter().fold(Kit::new(echo.as_ref()), Kit::waive);
    kit.service(echo.clone(), &[case("a"), case("b")]).await.err().map(|failure| failure.check)
}

#[tokio::test]
async fn each_flaw_fails_its_own_check() {
    let cases = [
        (Flaw::None, None, None),
        (Flaw::CallsSilenceARefusal, None, Some(Check::Timeout)),
        (Flaw::TakesALateAnswer, None, Some(Check::Cancellation)),
        (Flaw::BelievesNoise, None, Some(Check::Garbage)),
        (Flaw::BelievesNoise, Some(Check::Garbage), None),
        (Flaw::PingsNothing, None, Some(Check::Presence)),
        (Flaw::NeverReconnects, None, Some(Check::Reconnection)),
        (Flaw::LeavesATask, None, Some(Check::Shutdown)),
    ];
    let verdicts = cases.map(|(flaw, waived, _)| verdict(flaw, waived));
    let verdicts = futures_util::future::join_all(verdicts).await;
    assert_eq!(verdicts, cases.map(|(.., failed)| failed));
}
