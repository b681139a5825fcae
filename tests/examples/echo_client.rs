//! Prints the echo of each line of its input: `echo_client ADDRESS [BACKEND [DEVICE]]`.

use std::time::Duration;

use rclink::{Config, Filter, Tag};
use rclink_host::{open_auto_worker, open_worker, tokio::Worker};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [address, backend, device] = [1, 2, 3].map(|index| std::env::args().nth(index));
    let worker = Worker::new(match backend {
        Some(backend) => open_worker(backend.parse()?, device.as_deref(), &Config::new())?,
        None => open_auto_worker(&Config::new())?,
    })?;
    let address = address.ok_or("give the server's address")?;
    let server = worker.connect(address, Duration::from_secs(60)).await?;

    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        worker.send_bytes(server, Tag(1), line.as_bytes()).await?;
        let (_, echo) = worker.receive_bytes(Filter::from_peer(server, Tag(1)), line.len()).await?;
        println!("{}", String::from_utf8(echo)?);
    }
    Ok(worker.close(server).await?)
}
