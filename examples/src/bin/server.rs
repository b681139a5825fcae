//! `server ADDRESS:PORT` reverses one message from one client.

use std::time::Duration;

use rclink::{Config, Filter, Tag};
use rclink_host::connection::listen;
use rclink_host::{Sleeping, auto_devices, open_worker};

const WAIT: Sleeping = Sleeping(Duration::from_secs(60));

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut worker = open_worker(auto_devices()?, &Config::new())?;
    let mut listener = listen(std::env::args().nth(1).ok_or("name an address and a port")?)?;
    println!("listening on {}", listener.local_addr());

    let client = listener.accept(&mut worker, WAIT.0)?;
    let mut room = [0; 64];
    let len = worker.receive(Filter::from_peer(client, Tag(1)), &mut room, WAIT)?.len;
    room[..len].reverse();
    worker.send(client, Tag(2), &room[..len], WAIT)?;
    Ok(worker.close(client, WAIT)?)
}
