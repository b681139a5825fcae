//! The fixed-capacity, intrusive containers that `heapless` lacks.

mod pool;

pub(crate) use pool::{Pool, Queue, Token};

pub(crate) use crate::slot::Slot;
