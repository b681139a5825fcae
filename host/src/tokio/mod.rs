//! A worker that Tokio drives.
