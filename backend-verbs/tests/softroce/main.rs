//! Tests that need Soft-RoCE. `.ci/run guest` finds them by the `verbs::` in their names.

mod verbs;
