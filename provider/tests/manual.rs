//! Builds and runs the C programs that check the provider against libfabric's manual pages.
//!
//! ```sh
//! cargo build -p rclink-provider && cargo test -p rclink-provider --test manual -- --ignored
//! ```

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const LIBRARY: &str = "librclink_fi.so";
const TIME_LIMIT_SECONDS: &str = "120";

/// Cargo does not build a cdylib for a test, so this is the one from an earlier `cargo build`.
fn library() -> PathBuf {
    let executable = env::current_exe().unwrap();
    let library = executable.ancestors().nth(2).unwrap().join(LIBRARY);
    assert!(library.exists(), "{library:?} is missing: run `cargo build -p rclink-provider` first");
    library
}

/// Runs a command that must succeed, and gives what it has printed.
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{errors}", output.status);
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Builds a program, and gives what it prints over shared memory and over TCP.
fn run(folder: &str, name: &str) -> [String; 2] {
    // libfabric loads every provider in a folder, so the library gets one to itself.
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("manual").join(name);
    let _ = fs::remove_dir_all(&scratch);
    fs::create_dir_all(&scratch).unwrap();
    std::os::unix::fs::symlink(library(), scratch.join(LIBRARY)).unwrap();

    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).join(format!("{name}.c"));
    let program = scratch.join(name);
    let mut compiler = Command::new("cc");
    // The model of the atomics needs signed integers to wrap.
    compiler.args(["-std=gnu11", "-Wall", "-Wextra", "-fwrapv", "-pthread"]);
    output_of(compiler.arg(source).arg("-o").arg(&program).arg("-lfabric"));

    ["shm", "tcp"].map(|devices| {
        output_of(
            Command::new("timeout")
                .args(["--kill-after=5", TIME_LIMIT_SECONDS])
                .arg(&program)
                .env("FI_PROVIDER", "rclink")
                .env("FI_PROVIDER_PATH", &scratch)
                .env("FI_RCLINK_IFACE", "lo")
                .env("FI_RCLINK_DEVICES", devices),
        )
    })
}

macro_rules! topics {
    ($($name:ident)*) => {$(
        #[test]
        #[ignore = "needs a C compiler and libfabric"]
        fn $name() {
            run("tests", stringify!($name));
        }
    )*};
}

topics! {
    getinfo arguments messages inject peek multi_receive counters vectors rma atomics threads closing
    peers
}

#[test]
#[ignore = "needs a C compiler and libfabric"]
fn the_example() {
    for printed in run("examples", "ping") {
        assert_eq!(printed, "endpoint 1 received ping\nendpoint 0 received pong\n");
    }
}
