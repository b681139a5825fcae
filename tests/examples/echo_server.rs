//! Sends each message back to its sender: `echo_server ADDRESS [BACKEND [DEVICE]]`.

use rclink::{Config, Error, Filter, Peer};
use rclink_host::{open_auto_worker, open_worker, tokio::Worker};

const LIMIT: usize = 16 << 20;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [address, backend, device] = [1, 2, 3].map(|index| std::env::args().nth(index));
    let worker = Worker::new(match backend {
        Some(backend) => open_worker(backend.parse()?, device.as_deref(), &Config::new())?,
        None => open_auto_worker(&Config::new())?,
    })?;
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
        worker.send_bytes(client, envelope.tag, &bytes).await?;
    }
}
