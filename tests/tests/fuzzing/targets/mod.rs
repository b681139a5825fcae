//! One target for each family of parsers. A target reads its input as a script for a peer or a
//! user that misbehaves, and panics if the library does.

mod addresses;
mod bare;
mod bench;
mod handshake;
mod input;
mod names;
mod protocol;
mod roce;
mod settings;
mod shm;
mod streams;
mod victim;

pub use input::{Input, noise};

pub type Target = fn(&mut Input<'_>);

pub fn find(name: &str) -> Option<Target> {
    Some(match name {
        "addresses" => addresses::run,
        "handshake" => handshake::run,
        "names" => names::run,
        "protocol" => protocol::run,
        "roce" => roce::run,
        "settings" => settings::run,
        "shm" => shm::run,
        "tcp" => protocol::run_on_tcp,
        "streams" => streams::run,
        _ => return None,
    })
}

pub fn run(target: Target, input: &mut Input<'_>) {
    bench::reset_clock();
    target(input);
}
