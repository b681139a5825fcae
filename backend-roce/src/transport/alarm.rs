//! A responder's kind of timer. A device is told the time only now and then, so it starts at the
//! next telling.

use rclink::Instant;

#[derive(Clone, Copy, Default)]
pub enum Alarm {
    #[default]
    Off,
    /// It will run for so many nanoseconds.
    Set(u32),
    Running(Instant),
}

impl Alarm {
    pub const fn is_on(self) -> bool {
        !matches!(self, Self::Off)
    }

    /// When it runs out or, if it has not started, when it would if it started `now`.
    pub const fn deadline(self, now: Instant) -> Option<Instant> {
        match self {
            Self::Off => None,
            Self::Set(nanos) => {
                Some(Instant::from_nanos(now.as_nanos().saturating_add(nanos as u64)))
            }
            Self::Running(deadline) => Some(deadline),
        }
    }

    /// Starts it if it is set, and turns it off if it has run out.
    #[inline(never)]
    pub fn has_run_out(&mut self, now: Instant) -> bool {
        let Some(deadline) = self.deadline(now) else { return false };
        *self = if now < deadline { Self::Running(deadline) } else { Self::Off };
        !self.is_on()
    }
}
