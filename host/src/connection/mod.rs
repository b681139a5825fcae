//! Listening and connecting over TCP.
