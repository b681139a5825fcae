//! The clients that use blocking calls and requests.

use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{io, thread};

use rclink::{Buffer, Error, Filter, Peer};
use rclink_host::connection::connect;
use rclink_host::{Sleeping, Worker, allocate, allocate_for};
use rclink_tests::os::is_readable;
use rclink_tests::process::{Line, PATIENCE};

use super::ledger::{Exit, Fate};
use super::message::{LONGEST, Message, SHORTEST, Stream, any_reply};
use super::script::{Act, Script, drop_in_child};
use crate::payload::{fill, verify};

pub struct Client {
    worker: Worker,
    server: Peer,
    script: Script,
    room: Vec<u8>,
    /// Registered memory that no child may disturb.
    keepsake: Buffer,
}

impl Client {
    pub fn connect(mut worker: Worker, address: SocketAddr, script: Script) -> Self {
        let server = connect(&mut worker, address, PATIENCE).unwrap();
        let mut keepsake = allocate_for(&mut worker, 10_000).unwrap();
        fill(&mut keepsake, 1);
        Self { worker, server, script, room: vec![0; LONGEST], keepsake }
    }

    pub fn misbehave(mut self, exit: Exit) {
        while let Some(act) = self.script.next_act() {
            match act {
                Act::Call => self.call(),
                Act::Burst => self.burst(),
                Act::Flood(stream, count) => self.flood(stream, count),
                Act::Compute => self.script.compute(),
                Act::Fork if self.script.dice.one_in(2) => self.script.fork_sleeper(),
                Act::Fork => drop_in_child(&self),
            }
        }
        verify(&self.keepsake, 1);
        if exit == Exit::Tidy {
            self.take_late_replies();
        } else {
            self.flood(Stream::Calls, 200);
        }
        assert_eq!(self.worker.status(self.server), Ok(()));
        if exit != Exit::Returns {
            self.worker.close(self.server, Sleeping(PATIENCE)).unwrap();
        }
    }

    /// Calls without a pause, and answers each word of the test's after a few more calls of every
    /// size. An empty word ends it, and is answered with its longest call in microseconds.
    pub fn behave(mut self, line: &mut Line) {
        let mut longest = Duration::ZERO;
        loop {
            let word = is_readable(io::stdin(), Duration::ZERO).then(|| line.hear());
            for len in [SHORTEST, 9000, 300_000] {
                let call = Message { reply_len: len, ..self.script.message(Stream::Calls, len) };
                let start = Instant::now();
                self.send(&call, PATIENCE);
                self.await_reply(&call, PATIENCE);
                longest = longest.max(start.elapsed());
                thread::sleep(Duration::from_millis(2));
            }
            match word.as_deref() {
                Some([]) => break,
                Some(word) => line.say(word),
                None => {}
            }
        }
        assert_eq!(self.worker.probe(Filter::ANY), None, "a call was answered twice");
        self.worker.close(self.server, Sleeping(PATIENCE)).unwrap();
        line.say(&(longest.as_micros() as u64).to_le_bytes());
    }

    fn send(&mut self, message: &Message, limit: Duration) -> bool {
        let status =
            self.worker.send(self.server, message.id.tag(), &message.to_vec(), Sleeping(limit));
        self.script.sent(message.id, limit, status)
    }

    fn await_reply(&mut self, call: &Message, limit: Duration) -> bool {
        let filter = Filter::from_peer(self.server, call.id.reply().tag());
        let envelope = if self.script.dice.one_in(2) {
            self.worker.receive(filter, &mut self.room, Sleeping(limit)).map_err(|it| it.error)
        } else {
            let receive =
                self.worker.start_receive(filter, std::mem::take(&mut self.room)).unwrap();
            self.worker.set_deadline(receive, self.worker.now() + limit).unwrap();
            let finished = self.worker.wait(receive, Sleeping(PATIENCE)).unwrap();
            self.room = finished.data;
            finished.status.map(|()| finished.envelope.unwrap())
        };
        self.script.answered(call, limit, envelope.map(|it| (it.tag, &self.room[..it.len])))
    }

    /// A reply that is late is discarded, or left unmatched.
    fn call(&mut self) {
        let ((call, wait), limit) = (self.script.call(), self.script.limit());
        if self.send(&call, limit) && !self.await_reply(&call, wait) && self.script.dice.one_in(2) {
            let reply = call.id.reply();
            self.worker.discard_next(Filter::from_peer(self.server, reply.tag())).unwrap();
            self.script.ledger.record(reply, Fate::Unwanted);
        }
    }

    fn burst(&mut self) {
        let Self { worker, server, script, .. } = self;
        let sends = Vec::from_iter((0..=script.dice.below(12)).map(|_| {
            let len = script.len();
            let message = script.message(Stream::Calls, len);
            let buffer =
                if script.dice.one_in(3) { allocate_for(worker, len) } else { allocate(len) };
            let mut buffer = buffer.unwrap();
            message.write(&mut buffer);
            (message.id, worker.start_send(*server, message.id.tag(), buffer).unwrap())
        }));
        let limits = Vec::from_iter(sends.iter().map(|&(_, send)| {
            (0..script.dice.below(20)).for_each(|_| _ = worker.progress());
            let limit = script.limit();
            match limit {
                PATIENCE => {}
                Duration::ZERO => worker.cancel(send).unwrap(),
                _ => worker.set_deadline(send, worker.now() + limit).unwrap(),
            }
            limit
        }));
        if script.dice.one_in(20) {
            script.compute();
        }
        for ((id, send), limit) in sends.into_iter().zip(limits) {
            script.sent(id, limit, worker.wait(send, Sleeping(PATIENCE)).unwrap().status);
        }
    }

    fn flood(&mut self, stream: Stream, count: usize) {
        for _ in 0..count {
            let message = self.script.flood_message(stream);
            let limit = if stream == Stream::Noise { self.script.short_limit() } else { PATIENCE };
            self.send(&message, limit);
        }
    }

    fn take_late_replies(&mut self) {
        let last = self.script.last_call();
        self.send(&last, PATIENCE);
        self.await_reply(&last, PATIENCE);
        let filter = any_reply(self.server);
        // The service may withdraw one at any time.
        while self.worker.probe(filter).is_some() {
            match self.worker.receive(filter, &mut self.room, Sleeping(Duration::from_millis(200)))
            {
                Ok(reply) => _ = self.script.ledger.receive(reply.tag, &self.room[..reply.len]),
                Err(it) => assert!(matches!(it.error, Error::TimedOut | Error::Withdrawn), "{it}"),
            }
        }
    }
}
