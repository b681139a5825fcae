//! A handler for each id of active message.

use core::fmt;

use super::{AmId, Context, Handler, IfaceOps, Message};

type AmHandler<'a, I> = &'a mut dyn FnMut(&mut Context<'_, I>, Message<'_>);

/// A [`Handler`] that passes each message to the function set for its id, and
/// [discards](Context::discard) the others.
///
/// Where the ids are fixed, a `match` in [`Handler::on_message`] does the same and is faster.
pub struct AmHandlers<'a, I> {
    by_id: [Option<AmHandler<'a, I>>; AmId::COUNT],
}

impl<'a, I> AmHandlers<'a, I> {
    /// A table with nothing set.
    pub const fn new() -> Self {
        Self { by_id: [const { None }; AmId::COUNT] }
    }

    /// Sets or replaces the function for `id`.
    #[doc(alias = "uct_iface_set_am_handler")]
    pub fn set(&mut self, id: AmId, handler: &'a mut impl FnMut(&mut Context<'_, I>, Message<'_>)) {
        *self.entry(id) = Some(handler);
    }

    /// Removes the function for `id`, if there is one.
    pub fn remove(&mut self, id: AmId) {
        *self.entry(id) = None;
    }

    fn entry(&mut self, id: AmId) -> &mut Option<AmHandler<'a, I>> {
        &mut self.by_id[usize::from(id.get()) % AmId::COUNT]
    }
}

impl<I: IfaceOps> Handler<I> for AmHandlers<'_, I> {
    fn on_message(&mut self, context: &mut Context<'_, I>, message: Message<'_>) {
        match self.entry(message.id) {
            Some(handler) => handler(context, message),
            None => context.discard(&message),
        }
    }
}

impl<I> Default for AmHandlers<'_, I> {
    fn default() -> Self {
        Self::new()
    }
}

impl<I> fmt::Debug for AmHandlers<'_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set = self.by_id.iter().enumerate().filter(|(_, handler)| handler.is_some());
        f.debug_set().entries(set.map(|(id, _)| id)).finish()
    }
}
