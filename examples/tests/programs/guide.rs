//! The guide's server and client. `tools/two-hosts` runs them in two namespaces, and as two users.

use crate::program::{Program, output_of};

#[test]
fn the_guide_shows_them_as_they_are() {
    for source in [include_str!("../../src/bin/server.rs"), include_str!("../../src/bin/client.rs")]
    {
        let block = format!("```rust,no_run\n{source}```");
        assert!(include_str!("../../../docs/guide.md").contains(&block), "{source}");
    }
}

#[test]
fn on_one_host_they_use_shared_memory() {
    let (mut server, address) = Program::listening(env!("CARGO_BIN_EXE_server"), &[]);
    let output = output_of(env!("CARGO_BIN_EXE_client"), &[&address]);
    assert!(output.starts_with("shm is used") && output.ends_with("\ndesserts"), "{output}");
    assert!(server.succeeds());
}
