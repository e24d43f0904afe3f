//! One blocking connection, on which nothing waits for ever.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, NoTls, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::cause::cause;
use super::url::Database;

/// For a statement that carries little.
pub(super) const PATIENCE: Duration = Duration::from_secs(4);

/// A server that is set to answer before its disk has the commit would lose acknowledged calls in a crash.
const SETTINGS: &str =
    "SET default_transaction_isolation = 'read committed'; SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) type Values<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Connection {
    client: Client,
    statements: HashMap<&'static str, Statement>,
    /// None only while it is dropped.
    runtime: Option<Runtime>,
}

fn within<T>(
    runtime: &Runtime,
    patience: Duration,
    work: impl Future<Output = Result<T, tokio_postgres::Error>>,
) -> io::Result<T> {
    let late = |_| io::Error::other(format!("it did not answer within {} s", patience.as_secs()));
    let done = runtime.block_on(async { timeout(patience, work).await }).map_err(late)?;
    done.map_err(|error| io::Error::other(cause(&error)))
}

impl Connection {
    pub(super) fn open(Database { config, tls }: &Database) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let connected = within(&runtime, PATIENCE, async {
            let client = match tls.clone().map(MakeRustlsConnect::new) {
                Some(tls) => {
                    config.connect(tls).await.map(|(client, pump)| (client, drop(tokio::spawn(pump))))?.0
                }
                None => {
                    config.connect(NoTls).await.map(|(client, pump)| (client, drop(tokio::spawn(pump))))?.0
                }
            };
            client.batch_execute(SETTINGS).await.map(|()| client)
        });
        match connected {
            Ok(client) => Ok(Self { client, statements: HashMap::new(), runtime: Some(runtime) }),
            Err(cause) => {
                // A name lookup cannot be cancelled.
                runtime.shutdown_background();
                Err(cause)
            }
        }
    }

    /// Several statements with no values, as one transaction.
    pub(super) fn run(&mut self, statements: &str) -> io::Result<()> {
        within(
            self.runtime.as_ref().expect("it is open"),
            5 * PATIENCE,
            self.client.batch_execute(statements),
        )
    }

    pub(super) fn query(&mut self, text: &'static str, values: Values) -> io::Result<Vec<Row>> {
        self.query_within(PATIENCE, text, values)
    }

    pub(super) fn query_within(
        &mut self,
        patience: Duration,
        text: &'static str,
        values: Values,
    ) -> io::Result<Vec<Row>> {
        let Self { client, statements, runtime } = self;
        within(runtime.as_ref().expect("it is open"), patience, async {
            if !statements.contains_key(text) {
                statements.insert(text, client.prepare(text).await?);
            }
            client.query(&statements[text], values).await
        })
    }
}

impl Drop for Connection {
    /// A snapshot may be dropped on another runtime's thread, where nothing may block.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
