//! The clients that use futures, and drop them.

use std::net::SocketAddr;
use std::time::Duration;

use rclink::{Error, Filter, Peer};
use rclink_host::allocate;
use rclink_host::tokio::Worker;
use rclink_tests::process::PATIENCE;
use tokio::time::timeout;

use super::ledger::{Exit, Fate};
use super::message::{LONGEST, Message, Stream, any_reply};
use super::script::{Act, Script};

pub struct Client {
    worker: Worker,
    server: Peer,
    script: Script,
}

impl Client {
    pub async fn connect(worker: rclink_host::Worker, address: SocketAddr, script: Script) -> Self {
        let worker = Worker::new(worker).unwrap();
        let server = worker.connect(address, PATIENCE).await.unwrap();
        Self { worker, server, script }
    }

    pub async fn misbehave(mut self, exit: Exit) {
        while let Some(act) = self.script.next_act() {
            match act {
                Act::Call => self.call().await,
                Act::Burst => self.burst().await,
                Act::Flood(stream, count) => self.flood(stream, count).await,
                Act::Compute => self.script.compute(),
                Act::Fork => self.script.fork_sleeper(),
            }
        }
        if exit == Exit::Tidy {
            self.take_late_replies().await;
        } else {
            self.flood(Stream::Calls, 200).await;
        }
        assert_eq!(self.worker.inspect(|worker| worker.status(self.server)), Ok(()));
        if exit != Exit::Returns {
            timeout(PATIENCE, self.worker.close(self.server)).await.unwrap().unwrap();
        }
    }

    async fn send(&self, message: Message, limit: Duration) -> bool {
        let mut buffer = allocate(message.len).unwrap();
        message.write(&mut buffer);
        match timeout(limit, self.worker.send(self.server, message.id.tag(), &mut buffer)).await {
            Ok(status) => self.script.sent(message.id, limit, status),
            Err(_elapsed) => {
                assert!(limit < PATIENCE, "{message:?} was never sent");
                self.script.ledger.record(message.id, Fate::Unknown);
                false
            }
        }
    }

    async fn await_reply(&self, call: &Message, limit: Duration) -> bool {
        let filter = Filter::from_peer(self.server, call.id.reply().tag());
        let reply = match timeout(limit, self.worker.receive_bytes(filter, LONGEST)).await {
            Ok(reply) => reply.map_err(|failure| failure.error),
            Err(_elapsed) => Err(Error::TimedOut),
        };
        let reply = reply.as_ref().map(|(envelope, bytes)| (envelope.tag, &bytes[..]));
        self.script.answered(call, limit, reply.map_err(|&error| error))
    }

    /// A reply that is late is discarded, or left unmatched.
    async fn call(&mut self) {
        let ((call, wait), limit) = (self.script.call(), self.script.limit());
        let is_late = self.send(call, limit).await && !self.await_reply(&call, wait).await;
        if is_late && self.script.dice.one_in(2) {
            let filter = Filter::from_peer(self.server, call.id.reply().tag());
            self.worker.with(|worker| worker.discard_next(filter)).unwrap();
            self.script.ledger.record(call.id.reply(), Fate::Unwanted);
        }
    }

    /// The sends start in the order of their first polls.
    async fn burst(&mut self) {
        let [a, b, c] = [(); 3].map(|()| {
            let len = self.script.len();
            (self.script.message(Stream::Calls, len), self.script.limit())
        });
        tokio::join!(biased; self.send(a.0, a.1), self.send(b.0, b.1), self.send(c.0, c.1));
    }

    async fn flood(&mut self, stream: Stream, count: usize) {
        for _ in 0..count {
            let message = self.script.flood_message(stream);
            let limit = if stream == Stream::Noise { self.script.short_limit() } else { PATIENCE };
            self.send(message, limit).await;
        }
    }

    async fn take_late_replies(&mut self) {
        let last = self.script.last_call();
        self.send(last, PATIENCE).await;
        self.await_reply(&last, PATIENCE).await;
        let filter = any_reply(self.server);
        // The service may withdraw one at any time.
        while self.worker.inspect(|worker| worker.probe(filter)).is_some() {
            let reply = self.worker.receive_bytes(filter, LONGEST);
            if let Ok(reply) = timeout(Duration::from_millis(200), reply).await {
                let (envelope, bytes) = reply.unwrap();
                self.script.ledger.receive(envelope.tag, &bytes);
            }
        }
    }
}
