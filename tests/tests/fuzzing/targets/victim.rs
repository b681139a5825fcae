//! An iface that has a healthy connection and one to a stranger, and the checks that go with that.

use rclink::device::DeviceOps;
use rclink::prelude::*;
use rclink::transport::{AmId, Completion, Context, Endpoint, Message, RcIface, RemoteKey};
use rclink::{Access, Atomic, Buffer, Config, Region};

use super::Input;
use super::bench::{self, Guards, filled, until};

const ID: AmId = AmId::of::<1>();
const READ_ONLY: u8 = 0x77;
pub const REGION_LEN: usize = 1000;

pub struct Victim<D: DeviceOps> {
    pub iface: RcIface<D>,
    /// Its endpoint for the stranger.
    pub endpoint: Endpoint,
    /// To a region with every right, and to one that may only be read.
    keys: [RemoteKey; 2],
    pub friend: RcIface<D>,
    link: (Endpoint, Endpoint),
    regions: [Region; 2],
    /// With the milestone that the success of each is.
    started: Vec<(Completion, &'static str)>,
    when_new: [i64; 8],
    guards: Guards,
}

impl<D: DeviceOps> Victim<D> {
    pub fn new(devices: [D; 2], config: &Config) -> Self {
        let [mut iface, mut friend] = devices.map(|device| bench::iface(device, config).unwrap());
        let (when_new, mut guards) = (bench::pools(&iface), Guards::default());
        let link = rclink_host::connect_ifaces(&mut iface, &mut friend).unwrap();
        let mut regions = [0, READ_ONLY].map(|byte| Region::new(guards.buffer(REGION_LEN, byte)));
        let keys = [(0, Access::all()), (1, Access::READ)]
            .map(|(index, access)| iface.expose(&mut regions[index], access).unwrap());
        let endpoint = iface.create_endpoint().unwrap();
        Self { iface, endpoint, keys, friend, link, regions, started: Vec::new(), when_new, guards }
    }

    /// The address and the key for `len` bytes at an end of a region, and at times just beyond.
    pub fn aim(&self, input: &mut Input<'_>, len: usize) -> (u64, u32) {
        let packed = self.keys[usize::from(input.one_in(8))].to_bytes();
        let start = u64::from_le_bytes(*packed[14..].first_chunk().unwrap());
        let key = u32::from_le_bytes(*packed[6..].first_chunk().unwrap());
        let excess = if input.one_in(8) { input.pick(&[1, 8]) } else { 0 };
        let address = input.pick(&[start - excess, start + (REGION_LEN - len) as u64 + excess]);
        (input.near(address), input.near(key.into()) as u32)
    }

    /// Starts some operation towards the stranger, whose memory `key` names. It may be refused.
    pub fn start(&mut self, input: &mut Input<'_>, key: RemoteKey) {
        let (to, len) = (self.endpoint, input.pick(&[8, 0, 1, 60, 255, 256, 257, 700, 3000, 9000]));
        let Self { iface, guards, .. } = self;
        let mut buffers = |iface: &mut RcIface<D>| {
            [len / 3, len - len / 3].map(|len| {
                let mut buffer = guards.buffer(len, 0x11);
                let _ = iface.register(&mut buffer);
                buffer
            })
        };
        let kind = input.below(12);
        let lent = if kind < 4 { buffers(iface) } else { Default::default() };
        let zero_copy = match kind {
            0 => Some((iface.am_zcopy(to, ID, &[1], lent), "sent")),
            1 => Some((iface.put_zcopy(to, key, lent), "put")),
            2 | 3 => Some((iface.get_zcopy(to, key, lent), "fetched")),
            _ => None,
        };
        let started = match (zero_copy, kind) {
            (Some((Ok(completion), milestone)), _) => Some((completion, milestone)),
            (Some((Err(refused), _)), _) => {
                refused.returned.into_iter().for_each(|buffer| self.take_back(buffer));
                None
            }
            (_, 4) => iface.am_short(to, ID, 0, &[]).ok().and(None),
            (_, 5) => iface.am_bcopy(to, ID, len, |room| room.fill(0x11)).ok().and(None),
            (_, 6) => iface.put_bcopy(to, key, len, |room| room.fill(0x11)).ok().and(None),
            (_, 7) => iface.get_bcopy(to, key, len).ok().zip(Some("fetched")),
            (_, 8) => iface.atomic_fetch(to, key, Atomic::Add(1u64)).ok().zip(Some("atomic")),
            (_, 9) => iface.atomic_post(to, key, Atomic::Xor(1u32)).ok().and(None),
            (_, 10) => iface.fence(to).ok().and(None),
            _ => iface.flush(to).ok().flatten().zip(Some("flushed")),
        };
        self.started.extend(started);
    }

    fn take_back(&mut self, mut buffer: Buffer) {
        // It is refused if the buffer is empty, or the registrations had run out.
        let _ = self.iface.deregister(&mut buffer);
        self.guards.watch(buffer);
    }

    pub fn progress(&mut self, input: &mut Input<'_>) {
        let segment = self.iface.capabilities().max_am_bcopy;
        self.iface.progress(&mut |_: &mut Context<'_, _>, message: Message<'_>| {
            assert!(message.payload.to_vec().len() <= segment);
            input.reach("received");
        });
        self.friend.progress(&mut |_: &mut Context<'_, _>, _: Message<'_>| {});
        for (completion, milestone) in std::mem::take(&mut self.started) {
            let Some(outcome) = self.iface.take(completion).unwrap() else {
                self.started.push((completion, milestone));
                continue;
            };
            if outcome.status().is_ok() {
                input.reach(milestone);
            }
            outcome.into_buffers().drain().for_each(|buffer| self.take_back(buffer));
        }
    }

    pub fn has_lost_stranger(&self) -> bool {
        matches!(self.iface.status(self.endpoint), Err(rclink::Error::ConnectionLost(_)))
    }

    /// Waits until all that was started has ended, which takes no help from the stranger.
    fn outwait(&mut self, input: &mut Input<'_>) {
        until("every operation to end", || {
            self.progress(input);
            self.started.is_empty()
        });
    }

    /// Drops the stranger, and makes an endpoint for the next.
    pub fn part(&mut self, input: &mut Input<'_>) {
        if self.has_lost_stranger() {
            input.reach("lost");
        }
        self.iface.destroy_endpoint(self.endpoint).unwrap();
        self.outwait(input);
        until("the endpoint to go", || {
            self.progress(input);
            self.iface.snapshot().closing_endpoints == 0
        });
        self.endpoint = self.iface.create_endpoint().unwrap();
    }

    /// Checks that the stranger's silence ends what waits for it, that the friend is still served,
    /// and that nothing has been lost or damaged.
    pub fn finish(mut self, input: &mut Input<'_>) {
        self.outwait(input);
        self.part(input);
        let Self { iface, endpoint, friend, link, regions, keys, when_new, .. } = &mut self;
        let mut room = filled(REGION_LEN, 0);
        friend.register(&mut room).unwrap();
        let get = friend.get_zcopy(link.1, keys[1], room).unwrap();
        friend.am_short(link.1, ID, 0, &[]).unwrap();
        iface.am_short(link.0, ID, 0, &[]).unwrap();
        let mut heard = [false; 2];
        until("the friend to be served", || {
            for (side, heard) in [&mut *iface, friend].into_iter().zip(&mut heard) {
                side.progress(&mut |_: &mut Context<'_, _>, _: Message<'_>| *heard = true);
            }
            heard == [true; 2] && friend.is_finished(get).unwrap()
        });
        let outcome = friend.take(get).unwrap().unwrap();
        assert_eq!(outcome.status(), Ok(()));
        assert!(*outcome.into_buffer().unwrap() == [READ_ONLY; REGION_LEN], "a right was ignored");

        let mut written = [0; REGION_LEN];
        regions[0].read(0, &mut written).unwrap();
        if written != [0; REGION_LEN] {
            input.reach("written to");
        }
        regions.iter_mut().for_each(|region| iface.revoke(region).unwrap());
        [link.0, *endpoint].into_iter().for_each(|end| iface.destroy_endpoint(end).unwrap());
        until("the pools to be whole", || {
            iface.progress(&mut ());
            bench::pools(iface) == *when_new
        });
    }
}

/// A key with every right to a megabyte.
pub fn forged_key(address: u64, key: u32) -> RemoteKey {
    let head = [b'K', 1, Access::all().bits(), 0, 0, 0];
    let (keys, range) = ([key.to_le_bytes(); 2], [address, 1 << 20].map(u64::to_le_bytes));
    RemoteKey::from_bytes(&[&head, keys.as_flattened(), range.as_flattened()].concat()).unwrap()
}
