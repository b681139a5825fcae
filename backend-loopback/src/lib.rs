//! backend-loopback
