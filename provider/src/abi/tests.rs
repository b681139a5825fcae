//! The hand-written types, against libfabric's headers.

use std::fmt::Write as _;
use std::io::Write as _;
use std::process::{Command, Stdio};

pub struct Layout {
    pub name: &'static str,
    pub size: usize,
    /// Each field's name, offset and size.
    pub fields: &'static [(&'static str, usize, usize)],
}

/// Whether the C compiler accepts these assertions.
fn holds(assertions: &[String]) -> bool {
    let headers = ["fi_cm", "fi_collective", "fi_tagged", "providers/fi_prov"];
    let mut source = headers.map(|name| format!("#include <rdma/{name}.h>\n")).concat();
    for assertion in assertions {
        writeln!(source, "_Static_assert({assertion}, \"{assertion}\");").unwrap();
    }
    let mut compiler = Command::new("cc");
    compiler.args(["-fsyntax-only", "-w", "-xc", "-"]).stdin(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    compiler.wait().unwrap().success()
}

#[test]
#[ignore = "needs a C compiler, and libfabric's headers"]
fn every_offset_size_and_value_is_the_headers() {
    let mut assertions = Vec::new();
    for Layout { name, size, fields } in super::types::LAYOUTS.iter().chain(super::tables::LAYOUTS)
    {
        assertions.push(format!("sizeof(struct {name}) >= {size}"));
        for (field, offset, size) in *fields {
            let field = field.trim_start_matches("r#");
            assertions.push(format!("offsetof(struct {name}, {field}) == {offset}"));
            assertions.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
        }
    }
    for (name, value) in super::constants::VALUES {
        assertions.push(format!("(uint64_t){name} == {value}ULL"));
    }
    assert!(holds(&assertions));
    assert!(!holds(&["offsetof(struct fid, ops) == 0".into()]));
}
