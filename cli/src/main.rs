//! The `rclink` tool.

fn main() {}
