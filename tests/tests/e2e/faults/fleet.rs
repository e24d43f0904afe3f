//! Five machines, each with a disk and a clock of its own, and four with a link that can fail.

use std::fs;

use towline_proto::link::JoinTicket;
use towline_relay::Home;
use towline_tests::processes::{self, Signal};
use towline_tests::{Fields, Mount, Proxy, Shell, Sshd, UdpProxy, World, wait_until};

use super::clock::Clock;

pub(super) const MACHINES: [&str; 5] = ["host", "builtin", "openssh", "quic-a", "quic-b"];
/// Memory is taken only as it is written.
const ROOMY: &str = "size=8g";

pub(super) enum Link {
    Own,
    Ssh { network: Proxy, _server: Box<Sshd> },
    Quic(UdpProxy),
}

pub(super) struct Site {
    pub(super) name: &'static str,
    pub(super) shell: Shell,
    pub(super) link: Link,
    pub(super) clock: Clock,
    pub(super) disk: Disk,
}

pub(super) struct Fleet {
    /// The host's comes first.
    pub(super) sites: Vec<Site>,
    pub(super) world: World,
}

impl Fleet {
    pub(super) fn new() -> Self {
        Self::of(World::new(), &MACHINES, Disk::new)
    }

    /// `names` are the first few of [`MACHINES`].
    pub(super) fn of(world: World, names: &[&'static str], disk: fn(&World, &str) -> Disk) -> Self {
        let mut fleet = Self { sites: Vec::new(), world };
        let mut door = None;
        for &name in names {
            let world = &fleet.world;
            let (disk, clock) = (disk(world, name), Clock::new(world, name));
            let (shell, link) = match name {
                "host" => {
                    clock.on(world).ok("host start");
                    (clock.on(world), Link::Own)
                }
                "builtin" | "openssh" => {
                    let server = Sshd::start(world, name);
                    let variables = clock.variables.iter().map(|(name, value)| format!(" {name}={value}"));
                    let (home, variables) = (world.path(name), String::from_iter(variables));
                    server.serve_with(&format!("SetEnv HOME={home} SHELL=/bin/sh{variables}"));
                    let network = Proxy::before(&server);
                    (
                        clock.on(&server.add(["--ssh-client", name])),
                        Link::Ssh { network, _server: Box::new(server) },
                    )
                }
                _ => {
                    let door = door
                        .get_or_insert_with(|| world.ok("team listen 127.0.0.1:0").text("listening.address"));
                    let network = UdpProxy::before(door.parse().unwrap());
                    let address = network.address.to_string();
                    let ticket = JoinTicket { address, ..world.invite("admin").parse().unwrap() };
                    let shell = clock.on(&world.elsewhere(name));
                    shell.join(&ticket.spelled(), name, "--accept-work");
                    (shell, Link::Quic(network))
                }
            };
            fleet.sites.push(Site { name, shell, link, clock, disk });
        }
        for site in &fleet.sites {
            let maps = fs::read_to_string(format!("/proc/{}/maps", site.daemon().unwrap())).unwrap();
            assert!(maps.contains(&format!("clocks/{}", site.name)), "{} has the real clock", site.name);
        }
        fleet
    }

    pub(super) fn lead(&self) -> &Shell {
        &self.sites[0].shell
    }

    /// False, and no signal, if that id is no longer a process of this fleet.
    pub(super) fn signal(&self, pid: u32, signal: Signal) -> bool {
        let is_ours = processes::mentions(pid, &self.world.path(""));
        if is_ours {
            processes::signal(pid, signal);
        }
        is_ours
    }

    /// Waits until every machine is linked and its outbox has drained, which no call overtakes.
    pub(super) fn settle(&self) {
        for site in &self.sites {
            wait_until(&format!("{} to be back", site.name), || site.shell.json("run-list").status == 0);
        }
    }
}

impl Drop for Fleet {
    /// The homes go with their disks, so a failed campaign's logs are moved into the world's folder.
    fn drop(&mut self) {
        for Site { name, shell, .. } in self.sites.iter().filter(|_| std::thread::panicking()) {
            _ = fs::copy(shell.home().join("towline.log"), self.world.path(&format!("{name}.log")));
        }
    }
}

impl Site {
    /// Its host or relay, even one that takes no calls.
    pub(super) fn daemon(&self) -> Option<u32> {
        Home::open(&self.shell.home()).ok()?.holder()
    }
}

/// Holds a machine's whole home.
pub(super) struct Disk {
    mount: Mount,
    is_in_memory: bool,
}

impl Disk {
    pub(super) fn new(world: &World, name: &str) -> Self {
        Self {
            mount: world.mount(name, &format!("-t tmpfs -o {ROOMY},mode=755 towline")),
            is_in_memory: true,
        }
    }

    pub(super) fn ext4(world: &World, name: &str) -> Self {
        let image = world.path(&format!("{name}.img"));
        world
            .administer(&format!("truncate -s 2G {image} && mkfs.ext4 -q -m 0 -E lazy_journal_init {image}"));
        Self { mount: world.mount(name, &format!("-o loop,noinit_itable {image}")), is_in_memory: false }
    }

    /// Leaves it a little over what it holds, and fills the rest.
    pub(super) fn fill(&self, world: &World) {
        let point = self.mount.0.display();
        wait_until("the disk to shrink", || {
            let space = rustix::fs::statvfs(&self.mount.0).unwrap();
            let [used, free] = [space.f_blocks - space.f_bfree, space.f_bavail].map(|it| it * space.f_frsize);
            let shrink = match self.is_in_memory {
                true => format!("mount -o remount,size={} {point}", used + (1 << 20)),
                false => format!(
                    "rm -f {point}/filler; fallocate -l {} {point}/filler",
                    free.max(2 << 20) - (1 << 20)
                ),
            };
            world.sh(&shrink).status == 0
        });
        world.sh(&format!("cat /dev/zero >>{point}/filler")).exits(1);
    }

    pub(super) fn free(&self, world: &World) {
        let point = self.mount.0.display();
        if self.is_in_memory {
            world.administer(&format!("mount -o remount,{ROOMY} {point}"));
        }
        world.administer(&format!("rm {point}/filler"));
    }
}
