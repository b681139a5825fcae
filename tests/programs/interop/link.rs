//! One endpoint that is connected to UCX, and the socket that leads to UCX's program.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rclink::prelude::*;
use rclink::transport::{Completion, Context, Endpoint, Message, Outcome, RemoteKey};
use rclink::{Access, Buffer, Config, Error, Refused, Region, ucx};
use rclink_host::{Backend, Iface, allocate_for};
use rclink_tests::os::is_readable;

use crate::script::{AREA, Limits, Side};

/// A wait that takes longer has hung.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub struct Link {
    pub iface: Iface,
    pub endpoint: Endpoint,
    pub limits: Limits,
    /// What UCX may use, and the key to its counterpart.
    pub area: Region,
    pub peer_area: RemoteKey,
    pub sent: usize,
    pub received: usize,
    /// The messages that the steps so far have had UCX send.
    pub expected: usize,
    peer_limits: Limits,
    /// Registered, for zero-copy operations.
    spare: Option<[Buffer; 2]>,
    socket: UnixStream,
}

impl Link {
    pub fn open(device: &str, config: &Config, peer: &ucx::PeerConfig, socket: UnixStream) -> Self {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let swap_number = |number| {
            u64::from_le_bytes(swap(&socket, &u64::to_le_bytes(number)).try_into().unwrap())
        };
        let mut iface = rclink_host::open_iface(Backend::Verbs.device(device), config).unwrap();
        let endpoint = iface.create_endpoint().unwrap();
        let own = ucx::Addresses::of(&iface.address(endpoint).unwrap()).unwrap();
        let [device, of_iface, of_endpoint] =
            [own.device(), own.iface(), own.endpoint()].map(|ours| swap(&socket, ours));
        let theirs = ucx::Addresses::from_bytes(&device, &of_iface, &of_endpoint).unwrap();
        iface.connect_ucx(endpoint, &theirs, peer).unwrap();

        let most = iface.endpoint_capabilities(endpoint).unwrap();
        let limits = Limits { max_short: most.max_am_short, max_segment: most.max_am_bcopy };
        let peer_limits = Limits {
            max_short: swap_number(limits.max_short as u64) as usize,
            max_segment: swap_number(limits.max_segment as u64) as usize,
        };
        assert_eq!(limits.max_segment, peer_limits.max_segment);

        let [area, first, second] = [AREA; 3].map(|len| allocate_for(&mut iface, len).unwrap());
        let mut area = Region::new(area);
        let key = ucx::Key::of(&iface.expose(&mut area, Access::all()).unwrap());
        let (packed, address) = (swap(&socket, key.packed()), swap_number(key.address()));
        Self {
            peer_area: ucx::Key::from_bytes(&packed, address, AREA as u64)
                .unwrap()
                .to_remote(&theirs),
            spare: Some([first, second]),
            sent: 0,
            received: 0,
            expected: 0,
            iface,
            endpoint,
            limits,
            area,
            peer_limits,
            socket,
        }
    }

    /// Makes progress once. Every message that arrives is checked and counted.
    pub fn progress(&mut self) -> usize {
        self.iface.progress(&mut |_: &mut Context<Iface>, message: Message| {
            let (_, id, bytes) = Side::Ucx.message(self.peer_limits, self.received);
            assert!(message.id == id && message.payload == bytes, "message {}", self.received);
            self.received += 1;
        })
    }

    /// Makes progress until `is_done`.
    #[track_caller]
    pub fn until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            if self.progress() == 0 {
                assert!(start.elapsed() < PATIENCE, "hung: {}", self.iface.snapshot());
                std::thread::yield_now();
            }
            self.iface.status(self.endpoint).unwrap();
        }
    }

    /// Repeats a call until it is not told to try again.
    #[track_caller]
    pub fn post<T>(&mut self, mut call: impl FnMut(&mut Iface, Endpoint) -> Result<T, Error>) -> T {
        let mut result = Err(Error::TimedOut);
        self.until(|link| {
            result = call(&mut link.iface, link.endpoint);
            !matches!(result, Err(Error::TryAgain(_)))
        });
        result.unwrap()
    }

    /// Posts a call, and waits for its success.
    #[track_caller]
    pub fn complete(
        &mut self,
        call: impl FnMut(&mut Iface, Endpoint) -> Result<Completion, Error>,
    ) -> Outcome<'_> {
        let completion = self.post(call);
        self.until(|link| link.iface.is_finished(completion).unwrap());
        let outcome = self.iface.take(completion).unwrap().unwrap();
        outcome.status().unwrap();
        outcome
    }

    /// Runs a zero-copy call on `bytes` in two pieces, and returns what they then hold.
    #[track_caller]
    pub fn zero_copy(
        &mut self,
        bytes: &[u8],
        call: impl Fn(&mut Iface, Endpoint, [Buffer; 2]) -> Result<Completion, Refused<[Buffer; 2]>>,
    ) -> Vec<u8> {
        let (mut buffers, (head, tail)) = (self.spare.take(), bytes.split_at(bytes.len() / 3));
        for (buffer, piece) in buffers.iter_mut().flatten().zip([head, tail]) {
            buffer.set_len(piece.len()).unwrap();
            buffer.copy_from_slice(piece);
        }
        let outcome = self.complete(|iface, endpoint| {
            call(iface, endpoint, buffers.take().unwrap()).map_err(|refused| {
                buffers = Some(refused.returned);
                refused.error
            })
        });
        let buffers = Vec::from_iter(outcome.into_buffers().drain()).try_into().unwrap();
        let [head, tail] = self.spare.insert(buffers);
        [&head[..], &tail[..]].concat()
    }

    pub fn flush(&mut self) {
        if let Some(completion) = self.post(Iface::flush) {
            _ = self.complete(|_, _| Ok(completion));
        }
    }

    /// Lets UCX's program past its next wait.
    pub fn signal(&mut self) {
        self.socket.write_all(b"!").unwrap();
    }

    /// Waits for its signal, making no progress.
    pub fn await_signal(&mut self) {
        self.socket.read_exact(&mut [0]).expect("a signal from UCX's program");
    }

    /// Signals, and makes progress until UCX's program has too.
    #[track_caller]
    pub fn meet(&mut self) {
        self.signal();
        self.until(|link| is_readable(&link.socket, Duration::ZERO));
        self.await_signal();
    }
}

/// Sends a field, which is a byte of length and then that many bytes, and returns the peer's.
fn swap(mut socket: &UnixStream, ours: &[u8]) -> Vec<u8> {
    let mut len = [ours.len() as u8];
    socket.write_all(&[&len, ours].concat()).unwrap();
    socket.read_exact(&mut len).expect("a field from UCX's program");
    let mut theirs = vec![0; len[0].into()];
    socket.read_exact(&mut theirs).unwrap();
    theirs
}
