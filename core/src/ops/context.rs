//! A handler's view of its iface.

use super::sealed::Sealed;
use super::{IfaceOps, Internal, Kept, Message};
use crate::Error;

/// An iface, lent to its handler.
///
/// It has all of [`EndpointOps`](super::EndpointOps) and [`MemoryOps`](super::MemoryOps). It cannot
/// make progress on the iface, close it or replace it, so a message stays where it is for as long
/// as its handler runs.
///
/// ```compile_fail,E0599
/// # use rclink::transport::{Context, IfaceOps};
/// fn reenter<I: IfaceOps>(context: &mut Context<I>) {
///     context.progress(&mut ());
/// }
/// ```
#[derive(Debug)]
pub struct Context<'a, I> {
    pub(crate) iface: &'a mut I,
}

impl<'a, I: IfaceOps> Context<'a, I> {
    pub(crate) const fn new(iface: &'a mut I) -> Self {
        Self { iface }
    }

    /// Keeps the message being handled until it is [released](super::EndpointOps::release). Nothing
    /// is copied, except on a device that receives in place, and no receive buffer goes missing.
    ///
    /// # Errors
    /// [`Error::TryAgain`] at `max_kept`, or [`Error::Invalid`] for any other message.
    pub fn keep(&mut self, message: &Message<'_>) -> Result<Kept, Error> {
        self.iface.keep_message(message, Internal)
    }

    /// Counts a message that has no handler, and logs its first 64 bytes.
    pub fn discard(&mut self, message: &Message<'_>) {
        self.iface.discard_message(message, Internal);
    }
}

impl<I> Sealed for Context<'_, I> {}

/// Defines a trait, and implements it for [`Context`] by calling the iface's own methods.
macro_rules! with_context {
    ($(#[$meta:meta])* pub trait $name:ident: Sealed { $($items:tt)* }) => {
        $(#[$meta])*
        pub trait $name: Sealed { $($items)* }

        impl<I: $name> $name for super::Context<'_, I> {
            with_context!($($items)*);
        }
    };
    ($(#[$doc:meta])* type $name:ident; $($rest:tt)*) => {
        type $name = I::$name;
        with_context!($($rest)*);
    };
    ($(#[$doc:meta])* fn $name:ident $(<$generic:ident: $bound:path>)?
        (&mut self $(, $argument:ident: $type:ty)* $(,)?) -> $result:ty; $($rest:tt)*) => {
        #[inline(always)]
        fn $name $(<$generic: $bound>)? (&mut self $(, $argument: $type)*) -> $result {
            self.iface.$name($($argument),*)
        }
        with_context!($($rest)*);
    };
    ($(#[$doc:meta])* fn $name:ident
        (&self $(, $argument:ident: $type:ty)*) -> $result:ty; $($rest:tt)*) => {
        #[inline(always)]
        fn $name(&self $(, $argument: $type)*) -> $result {
            self.iface.$name($($argument),*)
        }
        with_context!($($rest)*);
    };
    () => {};
}

pub(super) use with_context;
