//! Many devices and many calls at once.

use transom_sdk::Value;

use super::desk::{ALL, Desk};
use crate::engine::tests::rig::millis;
use crate::engine::{Input, Output};
use crate::store::codec;

/// Has ten events wait on each of so many devices, and then ends them, the latest first.
/// Gives the size of the query and of the calls at their greatest.
fn serve(devices: i64) -> usize {
    let query = "CREATE STREAM knock (floor INTEGER); CREATE QUERY q AS
        SELECT c.cost FROM knock k, camera c WHERE c.floor = k.floor AND c.place = 'door'";
    let mut desk = Desk::new(&[], query);
    for floor in 0..devices {
        desk.announce(&format!("c{floor}"), None, &[("floor", floor.into())]);
    }
    let (mut rig, mut attempts) = (desk.rig, Vec::new());
    for event in 0..devices * 10 {
        rig.insert("knock", &[(event % devices).into()]);
        attempts.extend(rig.move_to(millis(1)).into_iter().filter_map(|output| match output {
            Output::Call { attempt, .. } => Some(attempt),
            _ => None,
        }));
    }
    let saved = rig.instance.engine.save();
    let size = codec::encode(&(saved.queries, saved.calls)).len();
    for (event, attempt) in attempts.into_iter().enumerate().rev() {
        let result = Ok(vec![vec![(event as f64).into()]]);
        rig.instance.engine.handle(Input::Answer { attempt, result }).unwrap();
        rig.instance.engine.commit();
    }
    let results = rig.move_to(millis(2)).into_iter().filter_map(|output| match output {
        Output::Changes { relation, changes, .. } if relation.name.as_str() == "q" => {
            changes[0].0[0].as_f64()
        }
        _ => None,
    });
    assert!(results.eq((0..devices * 10).map(|event| event as f64)));
    assert!(rig.instance.engine.dispatcher.is_idle());
    size
}

#[test]
fn ten_thousand_calls_to_a_thousand_devices_take_room_in_proportion() {
    let (small, large) = (serve(100), serve(1000));
    assert!(large < small * 11, "{small} bytes, then {large}");
}

#[test]
fn a_full_queue_fails_the_calls_that_do_not_fit() {
    let mut desk = Desk::new(&["a"], &format!("CREATE QUERY q AS {ALL}"));
    desk.motion(&["hall"; 10_003]);
    let calls = desk.rig.rows("sys.calls");
    let full = Value::from("the device's queue is full at 10000 calls");
    assert!(calls.len() == 3 && calls.iter().all(|call| call[6] == full), "{calls:?}");
}
