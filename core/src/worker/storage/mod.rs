//! The containers that grow within a worker's storage, and shrink after a burst.
//!
//! Each takes the storage for its whole capacity when the worker opens, and touches it only as it
//! fills. On a host that storage is address space, so an unused page costs nothing.

mod id;
mod index;
mod list;
#[allow(unsafe_code)]
mod reserved;
#[allow(unsafe_code)]
mod slab;

pub use id::{Handle, Id};
pub use index::Index;
pub use list::List;
pub use reserved::{Layout, ReleasePages, Reservation, Reserved};
pub use slab::{Blank, Slab};

macro_rules! kinds {
    ($($kind:ident),*) => {
        /// What an [`Id`] can name. These keep the ids of different slabs apart.
        pub mod kind {$(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
            #[cfg_attr(feature = "defmt", derive(defmt::Format))]
            pub struct $kind;
        )*}
    };
}

kinds!(Peer, Request, Message, Node, Cell, Reply, Stripes);

pub type PeerId = Id<kind::Peer>;
pub type RequestId = Id<kind::Request>;
pub type MessageId = Id<kind::Message>;
