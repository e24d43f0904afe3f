//! Claude Code, Codex, Pi and Gemini themselves, against a scripted model.

mod chats;
