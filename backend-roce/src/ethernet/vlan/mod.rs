//! A driver on one VLAN of a tagged port.

#[cfg(feature = "embassy")]
mod embassy;
#[cfg(feature = "smoltcp")]
mod smoltcp;

use rclink::{Descriptor, SetupError};

use super::{Offload, Port};
use crate::invalid;
use crate::wire::{Tag, join, split_tag};

/// The longest frame without its tag. That bounds the copy in which a tag is removed.
const MAX_FRAME: usize = 1514;

/// A driver that sends and receives on one IEEE 802.1Q VLAN, and drops the frames of all others.
///
/// It is a [`Port`], a `smoltcp::phy::Device` or an `embassy_net_driver::Driver` if what it wraps
/// is. It goes under everything else, so that RoCE, ARP and a network stack that shares the port
/// are all on the VLAN, and none of them sees a tag. A controller that removes tags needs none.
#[derive(Debug)]
pub struct Vlan<D> {
    driver: D,
    tag: Tag,
}

impl<D> Vlan<D> {
    /// Tags what `driver` sends with a VLAN `id` and a `priority`. With an id of 0 it stays on the
    /// untagged network, and sends priority tags.
    ///
    /// # Errors
    /// If the id is above 4094, or the priority above 7.
    pub fn new(driver: D, id: u16, priority: u8) -> Result<Self, SetupError> {
        let remedy = "use an id up to 4094 and a priority up to 7";
        Ok(Self { driver, tag: Tag::new(id, priority).ok_or(invalid("joining a VLAN", remedy))? })
    }

    /// The driver.
    pub const fn driver(&mut self) -> &mut D {
        &mut self.driver
    }
}

/// The longest frame that fits a driver's `max_frame` once it has a tag.
fn max_untagged(max_frame: usize) -> usize {
    max_frame.saturating_sub(Tag::LEN).min(MAX_FRAME)
}

/// Makes all of `frame` the one that `fill` writes, with `tag` added.
fn fill_tagged<R>(frame: &mut [u8], tag: Tag, fill: impl FnOnce(&mut [u8]) -> R) -> R {
    let result = fill(frame.get_mut(Tag::LEN..).unwrap_or_default());
    tag.insert(frame);
    result
}

/// Gives `take` a copy of `frame` without its tag. A driver's token must give some frame, so that
/// of another VLAN becomes an empty one, which everything above ignores.
fn take_untagged<R>(frame: &[u8], tag: Tag, take: impl FnOnce(&[u8]) -> R) -> R {
    // Some drivers leave Ethernet's checksum on.
    let mut copy = [0; MAX_FRAME + 4];
    let own = split_tag(frame).filter(|&(_, id, _)| id == tag.id());
    let untagged = own.and_then(|(addresses, _, rest)| join(&mut copy, addresses, rest));
    take(untagged.unwrap_or_default())
}

impl<P: Port> Port for Vlan<P> {
    fn max_frame(&self) -> usize {
        max_untagged(self.driver.max_frame())
    }

    fn transmit(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        self.driver.transmit(len + Tag::LEN, |frame| fill_tagged(frame, self.tag, fill))
    }

    fn receive(&mut self, take: impl FnOnce(&[u8])) -> bool {
        self.driver.receive(|frame| take_untagged(frame, self.tag, take))
    }

    fn descriptor(&self) -> Option<Descriptor> {
        self.driver.descriptor()
    }

    fn offload(&self) -> Offload {
        self.driver.offload()
    }
}
