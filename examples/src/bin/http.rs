//! HTTP/1.1 by hyper, over streams instead of TCP.
//!
//! ```text
//! http ADDRESS serve
//! http ADDRESS get PATH...    fetches them all at once, each on a stream of its own
//! http ADDRESS post PATH      sends the standard input
//! ```
//!
//! The server greets `/hello/NAME`, and sends back the body of a request for `/echo`.

use std::convert::Infallible;
use std::time::Duration;

use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use rclink::{Config, Event, Peer};
use rclink_host::tokio::{Port, StreamListener, Worker};
use rclink_host::{auto_devices, open_worker};
use tokio::io::AsyncReadExt;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Body = Either<Full<Bytes>, Incoming>;

const HTTP: Port = Port(80);
const PATIENCE: Duration = Duration::from_secs(60);

#[tokio::main]
async fn main() -> Result {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let worker = Worker::new(open_worker(auto_devices()?, &Config::new())?)?;
    match &arguments[..] {
        [address, mode] if mode == "serve" => serve(worker, address).await,
        [address, mode, paths @ ..] if mode == "get" => {
            let requests = paths.iter().map(|path| Request::get(path).body(Full::default()));
            fetch_all(worker, address, requests.collect::<hyper::http::Result<_>>()?).await
        }
        [address, mode, path] if mode == "post" => {
            let mut body = Vec::new();
            tokio::io::stdin().read_to_end(&mut body).await?;
            fetch_all(worker, address, vec![Request::post(path).body(body.into())?]).await
        }
        _ => Err("usage: http ADDRESS serve | get PATH... | post PATH".into()),
    }
}

async fn serve(worker: Worker, address: &str) -> Result {
    // The port comes first, so that no client finds it closed.
    let streams = worker.listen_streams(HTTP)?;
    let mut peers = worker.listen(address).await?;
    println!("listening on {}", peers.local_addr());
    tokio::spawn(serve_streams(streams));
    tokio::spawn(remove_ended_peers(worker));
    loop {
        peers.accept().await?;
    }
}

async fn serve_streams(mut listener: StreamListener) -> Result {
    loop {
        let stream = TokioIo::new(listener.accept().await?);
        tokio::spawn(async move {
            let server = hyper::server::conn::http1::Builder::new();
            if let Err(error) = server.serve_connection(stream, service_fn(respond)).await {
                eprintln!("a connection failed: {error}");
            }
        });
    }
}

/// A peer that has ended keeps its place and its memory until it is closed, or that is needed.
async fn remove_ended_peers(worker: Worker) -> Result {
    loop {
        if let Event::PeerEnded(peer, _) = worker.next_event().await? {
            let _ = worker.close(peer).await;
        }
    }
}

async fn respond(request: Request<Incoming>) -> std::result::Result<Response<Body>, Infallible> {
    let text = |text: String| Response::new(Either::Left(text.into()));
    let path = request.uri().path();
    Ok(if path == "/echo" {
        Response::new(Either::Right(request.into_body()))
    } else if let Some(name) = path.strip_prefix("/hello/") {
        text(format!("Hello, {name}!"))
    } else {
        let mut response = text(format!("There is no {path}."));
        *response.status_mut() = StatusCode::NOT_FOUND;
        response
    })
}

/// Makes the requests at once, over one connection, and prints the responses in order.
async fn fetch_all(worker: Worker, address: &str, requests: Vec<Request<Full<Bytes>>>) -> Result {
    let server = worker.connect(address, PATIENCE).await?;
    let mut fetches = Vec::new();
    for mut request in requests {
        request.headers_mut().insert(header::HOST, address.parse()?);
        fetches.push(tokio::spawn(fetch(worker.clone(), server, request)));
    }
    for fetch in fetches {
        let (status, body) = fetch.await??;
        println!("{status}: {}", String::from_utf8_lossy(&body));
    }
    Ok(worker.close(server).await?)
}

async fn fetch(
    worker: Worker,
    server: Peer,
    request: Request<Full<Bytes>>,
) -> Result<(StatusCode, Bytes)> {
    let stream = TokioIo::new(worker.open_stream(server, HTTP).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let connection = tokio::spawn(connection);
    let response = sender.send_request(request).await?;
    let status = response.status();
    let body = response.collect().await?.to_bytes();
    // Without its sender the connection shuts the stream down, and the server sees a clean end.
    drop(sender);
    connection.await??;
    Ok((status, body))
}
