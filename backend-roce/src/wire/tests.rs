//! The formats, against frames whose bytes are known.
