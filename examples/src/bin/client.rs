//! `client HOST:PORT` has the server reverse a word.

use std::time::Duration;

use rclink::{Config, Filter, Tag};
use rclink_host::connection::connect;
use rclink_host::{Sleeping, auto_devices, open_worker};

const WAIT: Sleeping = Sleeping(Duration::from_secs(60));

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut worker = open_worker(auto_devices()?, &Config::new())?;
    let address = std::env::args().nth(1).ok_or("name the server's host and port")?;
    let server = connect(&mut worker, address, WAIT.0)?;
    println!("{}", worker.devices(server)?);

    worker.send(server, Tag(1), b"stressed", WAIT)?;
    let mut reply = [0; 8];
    worker.receive(Filter::from_peer(server, Tag(2)), &mut reply, WAIT)?;
    println!("{}", reply.escape_ascii());
    Ok(worker.close(server, WAIT)?)
}
