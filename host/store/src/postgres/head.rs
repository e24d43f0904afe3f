//! The one row that says who may write, and how far they have come.

use std::io;

use towline_proto::{Code, Error, HostId, MachineId, Result};

use super::connection::Connection;

pub(super) const VERSION: i32 = 1;

pub(super) const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS towline_head (
        version integer NOT NULL, host text NOT NULL, holder text NOT NULL, term bigint NOT NULL,
        beats bigint NOT NULL, commits bigint NOT NULL, is_whole boolean NOT NULL, is_behind boolean NOT NULL,
        is_only boolean PRIMARY KEY DEFAULT true CHECK (is_only));
    CREATE TABLE IF NOT EXISTS towline_records (key bytea PRIMARY KEY, record bytea NOT NULL)";

#[derive(Clone, Debug, PartialEq)]
pub struct Head {
    pub(super) host: HostId,
    /// The machine that is the host, or was last.
    pub holder: MachineId,
    /// Random, and new whenever a host begins. Each commit names it.
    pub(super) term: i64,
    /// Counts the holder's signs of life.
    pub(super) beats: i64,
    pub(super) commits: i64,
    /// False while the record is on its way in or out.
    pub is_whole: bool,
}

pub(super) fn away(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::StoreFailed, format!("cannot use the database: {cause}"))
}

impl Head {
    /// None if the database has no record.
    pub(super) fn read(connection: &mut Connection) -> Result<Option<Self>> {
        let mut read = || -> io::Result<_> {
            if !connection.query("SELECT to_regclass('towline_head') IS NOT NULL", &[])?[0].get::<_, bool>(0)
            {
                return Ok(None);
            }
            Ok(connection
                .query("SELECT version, host, holder, term, beats, commits, is_whole FROM towline_head", &[])?
                .pop())
        };
        let Some(row) = read().map_err(away)? else { return Ok(None) };
        let version: i32 = row.get(0);
        if version > VERSION {
            let message = format!(
                "the database's tables have format {version}, and this Towline reads up to {VERSION}"
            );
            return Err(Error::new(Code::VersionMismatch, message).next("Upgrade Towline"));
        }
        let (host, holder) = (row.get::<_, &str>(1).into(), row.get::<_, &str>(2).into());
        Ok(Some(Self {
            host,
            holder,
            term: row.get(3),
            beats: row.get(4),
            commits: row.get(5),
            is_whole: row.get(6),
        }))
    }
}
