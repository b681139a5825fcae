//! Remote calls that run at the same time, each with a timeout.
//!
//! ```text
//! rpc ADDRESS serve
//! rpc ADDRESS TIMEOUT_MS CALL...    where a call is upper:TEXT or sleep:MILLISECONDS
//! ```
//!
//! A request is one message. Its tag numbers the call, and its four bytes of data name the method.
//! The reply has the same tag, and its data is the status. So the worker's matching takes each reply
//! to the task that waits for it, and no table of calls is needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rclink::{Config, Envelope, Error, Filter, Peer, Tag};
use rclink_host::tokio::Worker;
use rclink_host::{auto_devices, open_worker};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The longest request or reply.
const LIMIT: usize = 1 << 20;
/// The calls that the server runs at once for one client. Further requests wait in the worker.
const MAX_CALLS: usize = 256;
const PATIENCE: Duration = Duration::from_secs(60);

/// A method's number is its place here.
const METHODS: [&str; 2] = ["upper", "sleep"];
const SUCCEEDED: u32 = 0;
const FAILED: u32 = 1;

#[tokio::main]
async fn main() -> Result {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let worker = Worker::new(open_worker(auto_devices()?, &Config::new())?)?;
    match &arguments[..] {
        [address, mode] if mode == "serve" => serve(worker, address).await,
        [address, millis, calls @ ..] => {
            call_all(worker, address, Duration::from_millis(millis.parse()?), calls).await
        }
        _ => Err("usage: rpc ADDRESS serve, or rpc ADDRESS TIMEOUT_MS METHOD:ARGUMENT...".into()),
    }
}

async fn serve(worker: Worker, address: &str) -> Result {
    let mut listener = worker.listen(address).await?;
    println!("listening on {}", listener.local_addr());
    loop {
        tokio::spawn(serve_client(worker.clone(), listener.accept().await?));
    }
}

async fn serve_client(worker: Worker, client: Peer) -> Result {
    let permits = Arc::new(Semaphore::new(MAX_CALLS));
    loop {
        let permit = permits.clone().acquire_owned().await?;
        // It fails once the client has gone, or has sent a request that is too long.
        let Ok((envelope, request)) =
            worker.receive_bytes(Filter::ANY.only_from(client), LIMIT).await
        else {
            return Ok(worker.with(|worker| worker.abort(client))?);
        };
        let worker = worker.clone();
        tokio::spawn(async move {
            // If the reply cannot be sent, the client has gone, and the loop above sees that too.
            let _ = answer(&worker, envelope, request).await;
            drop(permit);
        });
    }
}

async fn answer(worker: &Worker, envelope: Envelope, request: Vec<u8>) -> Result {
    let method = envelope.data.and_then(|number| METHODS.get(number as usize).copied());
    let (status, reply) = match run(method, request).await {
        Ok(reply) => (SUCCEEDED, reply),
        Err(error) => (FAILED, error.to_string().into_bytes()),
    };
    worker.send_owned(envelope.source, envelope.tag.with_data(status), reply).await?;
    Ok(())
}

async fn run(method: Option<&str>, mut request: Vec<u8>) -> Result<Vec<u8>> {
    match method {
        Some("upper") => request.make_ascii_uppercase(),
        Some("sleep") => sleep(Duration::from_millis(str::from_utf8(&request)?.parse()?)).await,
        _ => return Err("no such method".into()),
    }
    Ok(request)
}

/// A connection to the server, which any number of tasks can share.
struct Client {
    worker: Worker,
    server: Peer,
    next_call: AtomicU64,
}

impl Client {
    async fn call(&self, method: &str, request: Vec<u8>, limit: Duration) -> Result<Vec<u8>> {
        let method = METHODS.iter().position(|&name| name == method).ok_or("no such method")?;
        let tag = Tag(self.next_call.fetch_add(1, Ordering::Relaxed));
        let reply = Filter::from_peer(self.server, tag);
        let exchange = async {
            self.worker.send_owned(self.server, tag.with_data(method as u32), request).await?;
            Ok::<_, Error>(self.worker.receive_bytes(reply, LIMIT).await?)
        };
        let Ok(received) = timeout(limit, exchange).await else {
            // The reply may still come, and would otherwise wait in the worker for ever.
            self.worker.with(|worker| worker.discard_next(reply))?;
            return Err("timed out".into());
        };
        match received? {
            (Envelope { data: Some(SUCCEEDED), .. }, reply) => Ok(reply),
            (_, reason) => Err(String::from_utf8_lossy(&reason).into()),
        }
    }
}

/// Makes all the calls at once, and prints each result as it comes.
async fn call_all(worker: Worker, address: &str, limit: Duration, calls: &[String]) -> Result {
    let server = worker.connect(address, PATIENCE).await?;
    let client = Arc::new(Client { worker, server, next_call: AtomicU64::new(0) });
    let mut tasks = JoinSet::new();
    for call in calls {
        let (client, call) = (client.clone(), call.clone());
        tasks.spawn(async move {
            let (method, argument) = call.split_once(':').unwrap_or((&call, ""));
            match client.call(method, argument.into(), limit).await {
                Ok(reply) => println!("{call} gave {}", String::from_utf8_lossy(&reply)),
                Err(error) => println!("{call} failed: {error}"),
            }
        });
    }
    tasks.join_all().await;
    Ok(timeout(PATIENCE, client.worker.close(server)).await??)
}
