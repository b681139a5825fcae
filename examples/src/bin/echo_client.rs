//! Prints the echo of each line of its input: `echo_client ADDRESS [BACKEND[:DEVICE]]`.

use std::time::Duration;

use rclink::{Config, Filter, Tag};
use rclink_host::tokio::Worker;
use rclink_host::{auto_devices, open_worker};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [address, device] = [1, 2].map(|index| std::env::args().nth(index));
    let devices = if let Some(name) = device { vec![name.parse()?] } else { auto_devices()? };
    let worker = Worker::new(open_worker(devices, &Config::new())?)?;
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
