//! What every backend must do, a topic to a module.

/// Clones the named values into the closure that follows.
macro_rules! with {
    ($($name:ident),+ => $closure:expr) => {{
        $(let $name = $name.clone();)+
        $closure
    }};
}

mod atomics;
mod chaos;
mod completes_on_post;
mod completions;
mod device;
mod endpoints;
mod events;
mod failure;
mod fence;
mod flow_control;
mod flush;
mod leftovers;
mod liveness;
mod memory;
mod messages;
mod observability;
mod operation;
mod pending;
mod prelude;
mod progress;
mod read_credits;
mod resources;
mod rma;
mod setup;
mod unwinding;
