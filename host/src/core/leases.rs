//! Mail that an agent has been handed, and has yet to confirm.
