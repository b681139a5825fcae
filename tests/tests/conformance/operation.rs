//! Every data operation behind one call, for the rules that hold for them all.

use rclink::transport::EndpointOps;

use crate::prelude::*;

/// A data operation on eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    AmShort,
    AmShortIov,
    AmBcopy,
    AmZcopy,
    PutNotify,
    PutShort,
    PutBcopy,
    PutZcopy,
    GetShort,
    GetBcopy,
    GetZcopy,
    AtomicPost,
    AtomicFetch,
}

use Operation::*;

impl Operation {
    pub const ALL: &[Self] = &[
        AmShort,
        AmShortIov,
        AmBcopy,
        AmZcopy,
        PutNotify,
        PutShort,
        PutBcopy,
        PutZcopy,
        GetShort,
        GetBcopy,
        GetZcopy,
        AtomicPost,
        AtomicFetch,
    ];
    pub const MESSAGES: &[Self] = &[AmShort, AmShortIov, AmBcopy, AmZcopy, PutNotify];
    pub const ONE_SIDED: &[Self] = Self::ALL.split_at(4).1;
    pub const PUTS: &[Self] = &[PutNotify, PutShort, PutBcopy, PutZcopy];
    pub const GETS: &[Self] = &[GetShort, GetBcopy, GetZcopy];
    pub const ATOMICS: &[Self] = &[AtomicPost, AtomicFetch];

    /// Those of [`ALL`](Self::ALL) that a node's device must have.
    pub fn all_of(node: &Node) -> &'static [Self] {
        if node.is_on_sockets() { &Self::ALL[..4] } else { Self::ALL }
    }

    /// Those of [`MESSAGES`](Self::MESSAGES) that a node's device must have.
    pub fn messages_of(node: &Node) -> &'static [Self] {
        if node.is_on_sockets() { &Self::MESSAGES[..4] } else { Self::MESSAGES }
    }

    /// Itself, or else the one operation with a completion that a device has which only sends.
    pub fn or_send(self, node: &Node) -> Self {
        if Self::all_of(node).contains(&self) { self } else { AmZcopy }
    }

    /// Posts [`or_send`](Self::or_send), for a scenario that needs only some completion.
    #[track_caller]
    pub fn post_or_send(self, node: &mut Node, to: Endpoint, key: RemoteKey) -> Completion {
        self.or_send(node).post(node, to, key).expect("the operation has no completion")
    }

    /// Starts it. A zero-copy one takes `buffer`, unless it is refused.
    pub fn start(
        self,
        on: &mut impl EndpointOps,
        to: Endpoint,
        key: RemoteKey,
        buffer: &mut Option<Buffer>,
    ) -> Result<Option<Completion>, Error> {
        self.start_numbered(on, to, key, buffer, 1)
    }

    /// Starts it, with `number` as what it sends, puts or adds.
    pub fn start_numbered(
        self,
        on: &mut impl EndpointOps,
        to: Endpoint,
        key: RemoteKey,
        buffer: &mut Option<Buffer>,
        number: u64,
    ) -> Result<Option<Completion>, Error> {
        let bytes = number.to_le_bytes();
        let fill = |room: &mut [u8]| room.copy_from_slice(&bytes);
        if let Some(buffer) = buffer {
            fill(buffer);
        }
        match self {
            AmShort => on.am_short(to, ID, number, &[]).map(|()| None),
            AmShortIov => on.am_short_iov(to, ID, &[&bytes]).map(|()| None),
            AmBcopy => on.am_bcopy(to, ID, 8, fill).map(|()| None),
            AmZcopy => lend(buffer, |buffer| on.am_zcopy(to, ID, &[], buffer)).map(Some),
            PutNotify => {
                lend(buffer, |buffer| on.put_notify(to, key, buffer, ID, &bytes)).map(Some)
            }
            PutShort => on.put_short(to, key, &bytes).map(|()| None),
            PutBcopy => on.put_bcopy(to, key, 8, fill).map(|()| None),
            PutZcopy => lend(buffer, |buffer| on.put_zcopy(to, key, buffer)).map(Some),
            GetShort => on.get_short(to, key, 8).map(Some),
            GetBcopy => on.get_bcopy(to, key, 8).map(Some),
            GetZcopy => lend(buffer, |buffer| on.get_zcopy(to, key, buffer)).map(Some),
            AtomicPost => on.atomic_post(to, key, Atomic::Add(number)).map(|()| None),
            AtomicFetch => on.atomic_fetch(to, key, Atomic::Add(number)).map(Some),
        }
    }

    /// Starts it with a buffer of its own, and expects it to be accepted.
    #[track_caller]
    pub fn post(self, node: &mut Node, to: Endpoint, key: RemoteKey) -> Option<Completion> {
        let mut buffer = self.takes_buffer().then(|| node.buffer(&[0; 8]));
        let started = self.start(&mut node.iface, to, key, &mut buffer);
        started.unwrap_or_else(|error| panic!("{self:?} was refused: {error}"))
    }

    pub const fn takes_buffer(self) -> bool {
        matches!(self, AmZcopy | PutNotify | PutZcopy | GetZcopy)
    }
}

/// Checks that each of `operations` is refused with `error`, and hands its buffer back.
#[track_caller]
pub fn assert_refused(
    node: &mut Node,
    operations: &[Operation],
    to: Endpoint,
    key: RemoteKey,
    error: Error,
) {
    let mut buffer = Some(node.buffer(&[0; 8]));
    let works = node.device().tally().work_requests;
    for operation in operations {
        let refusal = operation.start(&mut node.iface, to, key, &mut buffer);
        assert_eq!(refusal, Err(error), "{operation:?}");
    }
    assert_eq!(node.device().tally().work_requests, works, "a refused operation was posted");
    node.deregister(&mut buffer.unwrap()).unwrap();
}
