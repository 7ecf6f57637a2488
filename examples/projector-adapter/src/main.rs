//! The `transom` command, with one more adapter.

fn main() -> std::process::ExitCode {
    transom::main_with(|| vec![Box::new(projector_gateway::PjLink)])
}
