//! The owner of the plans. They give out work and meddle with it, but help a task only after they have been told of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::Value;
use towline_tests::Fields;

use super::Night;
use crate::faults::Campaign;
use crate::faults::caller::Caller;
use crate::faults::work::as_lead;

const PLAN_SIZE: usize = 6;
/// They interrupt a command that takes longer.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(700);

pub(super) struct Person<'a> {
    night: &'a Night,
    lead: Caller<'a>,
    check: &'a str,
    plans: usize,
    /// The tasks that they have heard of since they last helped each, by name.
    told: BTreeSet<String>,
    /// Mail and alerts that they have yet to match with tasks.
    news: Vec<String>,
    /// The mail that they have read and not acknowledged.
    delivery: Option<String>,
    alerts_read: usize,
    restores: usize,
    pub(super) is_deaf: bool,
    /// How often they have run each verb.
    pub(super) acts: BTreeMap<String, usize>,
}

impl<'a> Person<'a> {
    pub(super) fn new(campaign: &'a Campaign, night: &'a Night, check: &'a str) -> Self {
        let (lead, (told, news, acts)) = (as_lead(campaign, &night.fleet, "person"), Default::default());
        Self {
            night,
            lead,
            check,
            plans: 0,
            told,
            news,
            delivery: None,
            alerts_read: 0,
            restores: 0,
            is_deaf: false,
            acts,
        }
    }

    pub(super) fn tasks(&self) -> usize {
        self.plans * PLAN_SIZE
    }

    /// Gives what it printed, unless it was interrupted.
    fn run(&mut self, words: &str) -> Option<Value> {
        let (mut running, began) = (self.night.repo.spawn_json(words), Instant::now());
        while running.is_running() && began.elapsed() < PATIENCE {
            self.lead.campaign.sleep(Duration::from_millis(20));
        }
        (!running.is_running()).then(|| running.finish().document())
    }

    /// False if it was refused.
    fn act(&mut self, words: &str) -> bool {
        *self.acts.entry(words.split(' ').next().unwrap().into()).or_default() += 1;
        let outcome = self.run(words);
        self.lead.log.note(&format!("{words}: {:?}", outcome.as_ref().map(|it| &it["error"]["message"])));
        outcome.is_none_or(|it| it["error"].is_null())
    }

    fn plan_file(&self, number: usize) -> String {
        self.night.fleet.world.path(&format!("plan{number}.toml"))
    }

    fn write_plan(&mut self, defaults: &str) -> String {
        let (first, check) = (self.tasks() + 1, self.check);
        let machines = Vec::from_iter(self.night.fleet.sites.iter().map(|site| site.name));
        let mut plan = format!("version = 1\nname = 'p{}'\n[defaults]\nagent = 'bot'\n", self.plans);
        plan += &format!("verify = '{check}'\non = {machines:?}\n{defaults}\n");
        for number in first..first + PLAN_SIZE {
            let deps = (first..number).filter(|_| self.lead.random.u8(..4) == 0).map(|it| format!("t{it}"));
            plan += &format!("[tasks.t{number}]\nspec = 't{number}'\ndeps = {:?}\n", Vec::from_iter(deps));
        }
        let file = self.plan_file(self.plans);
        self.plans += 1;
        std::fs::write(&file, plan).unwrap();
        file
    }

    pub(super) fn add_plan(&mut self) {
        let file = self.write_plan("land = true");
        self.act(&format!("plan apply {file}"));
    }

    /// A plan for a release that cannot land, whose workers have started when this returns.
    pub(super) fn start_without_landing(&mut self) {
        self.night.repo.ok(["plan", "apply", &self.write_plan("")]);
        self.night.repo.until("worker-list", "workers.0.workerState", "ready");
    }

    /// Until the faults are over.
    pub(super) fn give_out_work(&mut self) {
        while self.lead.campaign.pause(PAUSE) {
            let Some(open) = self.look_in() else { continue };
            if open.len() < PLAN_SIZE {
                self.add_plan();
            }
            let Some(task) = self.lead.random.choice(&open) else { continue };
            let (name, sites) = (task.text("name"), &self.night.fleet.sites);
            let machine = sites[self.lead.random.usize(..sites.len())].name;
            match self.lead.random.u8(..12) {
                0 | 1 if task["state"] == "working" => self.act(&format!("move {name} --to {machine}")),
                2 => self.act(&format!("revise {name} Again")),
                3 => self.act("clean"),
                _ => false,
            };
        }
    }

    /// Gives the tasks that have not landed once nothing has changed for `patience`.
    pub(super) fn finish(&mut self, patience: Duration) -> Vec<Value> {
        let (mut fewest, mut since) = (usize::MAX, Instant::now());
        loop {
            let open = self.look_in();
            match open.as_ref().map(Vec::len) {
                Some(count) if count < fewest => (fewest, since) = (count, Instant::now()),
                _ => {}
            }
            if fewest == 0 || since.elapsed() >= patience {
                return open.expect("the host to answer");
            }
            self.lead.campaign.sleep(PAUSE);
        }
    }

    fn read_news(&mut self) {
        // If this is refused, the same mail comes again.
        let ack = self.delivery.take().map_or(String::new(), |id| format!("--ack {id}"));
        let checked = self.run(&format!("check --run all {ack}")).unwrap_or_default()["result"].take();
        self.delivery = checked["deliveryId"].as_str().map(String::from);
        let mail = checked["messages"].as_array().cloned().unwrap_or_default();
        let alerts = self.night.alerts.taken("/hook").split_off(self.alerts_read);
        self.alerts_read += alerts.len();
        self.news.extend(mail.iter().map(Value::to_string).chain(alerts.into_iter().map(|it| it.body)));
        self.news.retain(|_| !self.is_deaf);
    }

    /// Helps the tasks that they have heard of, and gives all that have not landed.
    fn look_in(&mut self) -> Option<Vec<Value>> {
        self.read_news();
        let mut tasks = self.run("ls --all --limit 10000")?["result"]["tasks"].as_array()?.clone();
        // An apply may have failed, or be lost in a restore.
        let is_known =
            |plan: usize| tasks.iter().any(|task| task["name"] == format!("t{}", plan * PLAN_SIZE + 1));
        if let Some(plan) = (0..self.plans).find(|plan| !is_known(*plan)) {
            self.act(&format!("plan apply {}", self.plan_file(plan)));
            return None;
        }
        tasks.retain(|task| task["state"] != "landed");
        // Whoever restores, or hears of damage, looks at everything.
        let restores = super::harm::restores(&self.night.fleet);
        let is_all = std::mem::replace(&mut self.restores, restores) < restores
            || self.news.iter().any(|text| text.contains("data_damaged"));
        let news = std::mem::take(&mut self.news);
        for task in &tasks {
            if is_all || news.iter().any(|text| text.contains(&task.text("id"))) {
                self.told.insert(task.text("name"));
            }
        }
        self.help(&tasks);
        Some(tasks)
    }

    fn help(&mut self, tasks: &[Value]) {
        let workers =
            self.run("worker-list --all --terminal-state active").map(|it| it["result"]["workers"].clone());
        let workers = workers.and_then(|it| it.as_array().cloned()).unwrap_or_default();
        for task in tasks.iter().filter(|task| self.told.contains(&task.text("name"))).collect::<Vec<_>>() {
            let is_lost = |worker: &&Value| {
                worker["taskId"] == task["id"] && worker.at("projection.liveness.verdict") == "unverifiable"
            };
            let is_online = !task["detail"].as_str().is_some_and(|it| it.contains("not online"));
            let next = task["next"].as_str().unwrap_or_default().trim_start_matches("towline ");
            if let Some(worker) = workers.iter().find(is_lost).filter(|_| is_online) {
                self.act(&format!("worker-abandon --dispatch {}", worker.text("dispatchId")));
            } else if ["needs_you", "failed", "done"].contains(&&*task.text("state"))
                // It follows the task that it waits for.
                && !task["detail"].as_str().is_some_and(|it| it.starts_with("It waits for t"))
                && self.act(&next.replace("TEXT", "Again"))
            {
                self.told.remove(&task.text("name"));
            }
        }
    }
}
