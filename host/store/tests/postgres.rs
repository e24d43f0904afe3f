//! What only a database can do to its writer: go away, lose an answer, go back in time, or take another writer.
#![cfg(unix)]

use std::path::Path;

use towline_proto::store::{Batch, Source};
use towline_store::{Candidate, Database, Fault, Fence, Postgres, Store};
use towline_test_postgres::Postgres as Server;

fn candidate(server: &Server, home: &Path, machine: &str) -> Candidate {
    let database = Database::parse(&server.url()).unwrap();
    Candidate::connect(database, home, "host_1".into(), machine.into()).unwrap()
}

fn take(mut candidate: Candidate) -> Postgres {
    let head = candidate.look().unwrap();
    candidate.take(&head).unwrap().unwrap()
}

fn begin() -> (Server, tempfile::TempDir, Postgres) {
    let (server, home) = (Server::start(), tempfile::tempdir().unwrap());
    drop(candidate(&server, home.path(), "a").create().unwrap());
    let store = take(candidate(&server, home.path(), "a"));
    (server, home, store)
}

fn put(store: &mut Postgres, key: &str) -> Result<(), Fault> {
    store.commit(&Fence::read(store, "epoch").unwrap(), Batch::from([(key.into(), Some(b"1".into()))]))
}

fn keys(server: &Server) -> String {
    server.sql("SELECT string_agg(convert_from(key, 'UTF8'), ' ' ORDER BY key) FROM towline_records")
}

/// Has the next write of a record do this, on the server and inside its transaction.
fn once(server: &Server, action: &str) {
    server.sql(&format!(
        "DROP FUNCTION IF EXISTS trouble CASCADE; DROP SEQUENCE IF EXISTS tries; CREATE SEQUENCE tries;
         CREATE FUNCTION trouble() RETURNS trigger LANGUAGE plpgsql AS
         'BEGIN IF nextval(''tries'') = 1 THEN PERFORM {action}; END IF; RETURN NEW; END';
         CREATE TRIGGER trouble BEFORE INSERT ON towline_records FOR EACH ROW EXECUTE FUNCTION trouble()"
    ));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_whose_answer_is_lost_is_made_once_whether_or_not_it_had_landed() {
    let (server, _home, mut store) = begin();
    let commits = || server.sql("SELECT commits FROM towline_head").parse::<u64>().unwrap();
    let before = commits();
    // The first lands after the writer has stopped listening. The second is lost with its connection.
    for (key, action, tries) in
        [("late", "pg_sleep(5)", "1"), ("lost", "pg_terminate_backend(pg_backend_pid()), pg_sleep(1)", "2")]
    {
        once(&server, action);
        put(&mut store, key).unwrap();
        assert_eq!(server.sql("SELECT last_value FROM tries"), tries, "{key}");
    }
    assert_eq!((keys(&server).as_str(), commits() - before), ("late lost", 2));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_writer_that_knows_nothing_of_its_successor_is_refused_by_the_database() {
    let (server, home, mut old) = begin();
    put(&mut old, "first").unwrap();
    let (mut late, next) = (candidate(&server, home.path(), "c"), "b".into());
    let seen = late.look().unwrap();
    old.lease().hand_over(&next).unwrap();
    let mut new = take(candidate(&server, home.path(), "b"));
    assert!(matches!(put(&mut old, "stale"), Err(Fault::Fenced(_))));
    assert!(matches!(old.check(), Err(Fault::Fenced(_))) && !old.lease().is_current());
    assert!(late.take(&seen).unwrap().is_none());
    put(&mut new, "second").unwrap();
    assert_eq!(keys(&server), "first second");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_restart_goes_unnoticed_but_lost_commits_do_not() {
    let (mut server, home, mut store) = begin();
    put(&mut store, "kept").unwrap();
    server.keep_copy();
    put(&mut store, "lost").unwrap();
    server.fall_back();
    assert!(matches!(put(&mut store, "next"), Err(Fault::Away(_))));
    drop(store);

    // It stays known until a commit has dealt with it, even to a machine that never saw the higher count.
    assert!(take(candidate(&server, home.path(), "a")).is_behind());
    let other = tempfile::tempdir().unwrap();
    let mut store = take(candidate(&server, other.path(), "b"));
    assert!(store.is_behind() && store.get("lost").unwrap().is_none());
    put(&mut store, "restored").unwrap();
    drop(store);
    assert!(!take(candidate(&server, home.path(), "a")).is_behind());
    assert_eq!(keys(&server), "kept restored");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_record_is_never_overwritten_and_a_newer_format_is_refused() {
    let (server, home, mut store) = begin();
    put(&mut store, "kept").unwrap();
    let stranger =
        Candidate::connect(Database::parse(&server.url()).unwrap(), home.path(), "host_2".into(), "z".into());
    for (candidate, cause) in
        [(stranger.unwrap(), "another host"), (candidate(&server, home.path(), "a"), "may be newer")]
    {
        assert!(candidate.create().err().unwrap().message.contains(cause));
    }
    server.sql("UPDATE towline_head SET version = 2");
    assert_eq!(
        candidate(&server, home.path(), "a").look().unwrap_err().code,
        towline_proto::Code::VersionMismatch
    );
    assert_eq!(keys(&server), "kept");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tables_of_version_1_are_read_and_written() {
    let (server, home) = (Server::start(), tempfile::tempdir().unwrap());
    server.sql(include_str!("../../../tests/fixtures/postgres/v1.sql"));
    let mut store = take(candidate(&server, home.path(), "a"));
    assert_eq!(store.get("kept").unwrap().unwrap(), "\"é\"".as_bytes());
    put(&mut store, "new").unwrap();
    assert_eq!((keys(&server).as_str(), store.is_behind()), ("kept new", false));
}
