//! backend-verbs
