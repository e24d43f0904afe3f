//! The server's life inside the host or relay. It has a thread of its own, so that no page slows a call.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use serde_json::{Value, json};
use tokio::sync::oneshot;
use towline_proto::{Error, Result};
use towline_relay::Home;

use super::connections::Bounded;
use super::http;
use super::sessions::Sessions;
use super::site::{self, Action, DashboardReply, Site};

pub(crate) static SERVICE: Service = Service(Mutex::new(None));

pub(crate) struct Service(Mutex<Option<Server>>);

struct Server {
    site: Arc<Site>,
    stop: oneshot::Sender<()>,
    thread: thread::JoinHandle<()>,
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    let bound = TcpListener::bind(address).and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
    bound.map_err(Error::io(format!("the dashboard cannot listen at {address}")))
}

impl Server {
    fn start(home: &Home, socket: TcpListener, passes: Sessions) -> Result<Self> {
        let site = Arc::new(Site { home: home.clone(), passes: Mutex::new(passes) });
        let (router, (stop, stopped)) = (http::router(site.clone()), oneshot::channel());
        let spawn = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let listener = Bounded::new(socket, runtime.handle())?;
            thread::Builder::new().name("dashboard".into()).spawn(move || {
                runtime.block_on(async {
                    tokio::select! {
                        _ = axum::serve(listener, router).into_future() => {}
                        _ = stopped => {}
                    }
                });
                // A change that is under way runs to its end, unheard.
                runtime.shutdown_background();
            })
        };
        Ok(Self { site, stop, thread: spawn().map_err(Error::io("cannot start the dashboard"))? })
    }

    fn end(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

impl Service {
    fn server(&self) -> MutexGuard<'_, Option<Server>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn link(
        &self,
        home: &Home,
        name: String,
        folder: Option<String>,
        listen: Option<SocketAddr>,
    ) -> Result<DashboardReply> {
        let mut slot = self.server();
        let is_there = |server: &Server| listen.is_none_or(|wanted| wanted == server.site.passes().address);
        let server = match slot.take() {
            Some(server) if is_there(&server) => server,
            older => {
                // Bound first, so that a bad address leaves the older server be.
                let socket = match bind(listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into())) {
                    Ok(socket) => socket,
                    Err(error) => {
                        *slot = older;
                        return Err(error.next("Choose another port, or first: towline dashboard --stop"));
                    }
                };
                older.into_iter().for_each(Server::end);
                let address = socket.local_addr().map_err(Error::io("cannot find the dashboard's port"))?;
                Server::start(home, socket, Sessions::new(&home.path, address))?
            }
        };
        let mut passes = slot.insert(server).site.passes();
        let link = passes.invite(name, folder, site::now())?;
        Ok(DashboardReply {
            url: Some(format!("{}/enter/{link}", origin(passes.address))),
            listening: Some(passes.address),
        })
    }
}

fn origin(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    format!("http://{address}")
}

impl towline_relay::Dashboard for Service {
    fn resume(&self, home: &Home) -> Result<()> {
        let Some(passes) = Sessions::read(&home.path)?.filter(|passes| passes.any_is_good(site::now()))
        else {
            return Ok(());
        };
        // Whoever has taken the port may have been sent the secrets of open pages.
        let socket = bind(passes.address).or_else(|error| Sessions::delete(&home.path).and(Err(error)))?;
        *self.server() = Some(Server::start(home, socket, passes)?);
        Ok(())
    }

    fn obey(&self, home: &Home, request: Value) -> Result<Value> {
        let action = serde_json::from_value(request)
            .map_err(|cause| Error::invalid(format!("bad request for the dashboard: {cause}")))?;
        Ok(json!(match action {
            Action::Link { name, listen, folder } => self.link(home, name, folder, listen)?,
            Action::Stop => {
                let mut slot = self.server();
                slot.take().into_iter().for_each(Server::end);
                site::remove_opener(home);
                Sessions::delete(&home.path).map(|()| DashboardReply::default())?
            }
        }))
    }

    fn address(&self) -> Option<String> {
        self.server().as_ref().map(|server| origin(server.site.passes().address))
    }

    fn close(&self) {
        self.server().take().into_iter().for_each(Server::end);
    }
}
