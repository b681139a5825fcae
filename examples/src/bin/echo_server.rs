//! Sends each message back to its sender: `echo_server ADDRESS [BACKEND[:DEVICE]]`.

use rclink::{Config, Error, Filter, Peer};
use rclink_host::tokio::Worker;
use rclink_host::{auto_devices, open_worker};

const LIMIT: usize = 16 << 20;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [address, device] = [1, 2].map(|index| std::env::args().nth(index));
    let devices = if let Some(name) = device { vec![name.parse()?] } else { auto_devices()? };
    let worker = Worker::new(open_worker(devices, &Config::new())?)?;
    let mut listener = worker.listen(address.ok_or("give an address to listen on")?).await?;
    println!("listening on {}", listener.local_addr());
    loop {
        let (worker, client) = (worker.clone(), listener.accept().await?);
        tokio::spawn(async move {
            let Err(error) = echo(&worker, client).await;
            println!("client {}: {error}", client.index());
            worker.close(client).await
        });
    }
}

async fn echo(worker: &Worker, client: Peer) -> Result<std::convert::Infallible, Error> {
    loop {
        let (envelope, bytes) = worker.receive_bytes(Filter::ANY.only_from(client), LIMIT).await?;
        worker.send_owned(client, envelope.tag, bytes).await?;
    }
}
