//! A buyer, who is careless or sly during the storm and does as it is told afterwards.

mod exchange;
mod stock;

use std::sync::Arc;

use tokio::task::JoinSet;

use self::exchange::Order;
pub(crate) use self::exchange::look_up;
use crate::{
    fault::Fault,
    history::{Reply, Terms},
    plan::{CALLERS, PRICES, Policy, PurchasePlan},
    seller::Seller,
    world::World,
};

/// How often a buyer tries, once the faults have stopped, before it counts as never served.
const CALM_TRIES: usize = 150;

/// Makes one purchase. Returns once every request of its own has ended.
pub(crate) async fn buy(seller: Arc<Seller>, purchase: usize) {
    let world = seller.world.clone();
    if world.chance(0.5) {
        world.pause(0..3).await;
    }
    if world.plan.stock {
        return stock::buy(seller, purchase).await;
    }
    let plan = world.plan.purchases[purchase];
    let authorization = world.state().sign(plan.payer, None, true, Terms::default());
    let order = Order { purchase, item: 0, authorization, caller: plan.caller, is_stranger: false };
    let mut buyer = Buyer {
        seller,
        world,
        plan,
        order,
        terms: Terms::default(),
        sent: Vec::new(),
        denials: 0,
        racing: JoinSet::new(),
    };
    buyer.fund();
    buyer.keep_trying().await;
    buyer.racing.join_all().await;
}

/// Between two tries a session can end, and the seller can quote anew.
fn drift(world: &World, caller: &mut usize, terms: &mut Terms) {
    if world.strikes(Fault::OtherCaller) {
        *caller = world.below(CALLERS);
    }
    if world.strikes(Fault::NewPrice) {
        terms.price = PRICES[world.below(PRICES.len())];
    }
    if world.strikes(Fault::NewRecipient) {
        terms.recipient ^= 1;
    }
}

/// Tries the next value of whatever a conflict names, so that it comes to the purchase's own in the end.
fn turn_back(reply: &Reply, caller: &mut usize, terms: &mut Terms) {
    for part in reply.problem.iter().flat_map(|problem| &problem.differs) {
        match part.as_str() {
            "credentials" => *caller = (*caller + 1) % CALLERS,
            "amount" => {
                terms.price = PRICES.into_iter().find(|price| *price > terms.price).unwrap_or(PRICES[0])
            }
            "recipient" => terms.recipient ^= 1,
            _ => {}
        }
    }
}

struct Buyer {
    seller: Arc<Seller>,
    world: Arc<World>,
    plan: PurchasePlan,
    /// What it sends next.
    order: Order,
    /// What it signs next.
    terms: Terms,
    /// Each authorization that it has sent for this purchase.
    sent: Vec<usize>,
    denials: usize,
    racing: JoinSet<()>,
}

impl Buyer {
    async fn keep_trying(&mut self) {
        // It comes back for more, as if it had lost the answer.
        let mut answers_wanted = 1 + self.world.below(3);
        let mut calm_tries = 0;
        while calm_tries < CALM_TRIES {
            if !self.world.state().is_stormy() {
                calm_tries += 1;
                self.fund();
            }
            self.misbehave();
            let reply = self.try_once().await;
            let is_resent = {
                let presentations = &self.world.state().history.presentations;
                presentations.iter().any(|presented| presented.authorization == self.order.authorization)
            };
            // A guessable identifier's 410 may only say that its payment proves nothing.
            let is_doubtful =
                self.plan.guessable && is_resent && reply.as_ref().is_some_and(|reply| reply.status == 410);
            answers_wanted -= usize::from(reply.as_ref().is_some_and(Reply::serves) && !is_doubtful);
            if answers_wanted == 0 || (!self.plan.persistent && self.world.chance(0.5)) {
                return;
            }
            if let Some(replica) = self.seller.pick().filter(|_| self.world.chance(0.2)) {
                look_up(&replica, self.order.purchase, false).await;
            }
            match calm_tries == 0 && self.world.chance(0.4) {
                true => self.world.travel().await,
                false => self.world.pause(u64::from(calm_tries > 0)..3).await,
            }
            self.react(reply.as_ref());
        }
    }

    async fn try_once(&mut self) -> Option<Reply> {
        if self.plan.guessable && self.world.strikes(Fault::Guess) {
            let authorization = self.world.state().sign(self.plan.payer, None, false, self.terms);
            self.race(Order { authorization, caller: 0, is_stranger: true, ..self.order });
        }
        if self.world.strikes(Fault::Duplicates) {
            for _ in 0..=self.world.below(3) {
                let authorization =
                    if self.world.chance(0.5) { self.sign() } else { self.order.authorization };
                let caller = if self.world.strikes(Fault::OtherCaller) {
                    self.world.below(CALLERS)
                } else {
                    self.order.caller
                };
                self.race(Order { authorization, caller, ..self.order });
            }
        }
        self.remember(self.order.authorization);
        exchange::send(self.seller.clone(), self.order).await
    }

    fn race(&mut self, order: Order) {
        self.remember(order.authorization);
        let seller = self.seller.clone();
        self.racing.spawn(async move {
            if seller.world.chance(0.5) {
                seller.world.pause(0..3).await;
            }
            exchange::send(seller, order).await;
        });
    }

    fn misbehave(&mut self) {
        let (world, payer) = (self.world.clone(), self.plan.payer);
        if world.strikes(Fault::Reuse) {
            self.order.authorization = self.recently_signed();
        } else if world.strikes(Fault::NonceTwice) {
            let twin = self.recently_signed();
            let nonce = world.state().history.authorizations[twin].nonce;
            self.order.authorization = world.state().sign(payer, Some(nonce), true, self.terms);
        } else if world.strikes(Fault::BadSignature) {
            self.order.authorization = world.state().sign(payer, None, false, self.terms);
        }
        // One that must keep its payment has no use for new terms.
        let mut unused = self.terms;
        let terms =
            if world.plan.settings.policy == Policy::SamePayload { &mut unused } else { &mut self.terms };
        drift(&world, &mut self.order.caller, terms);
        if world.strikes(Fault::OtherItem) {
            self.order.item ^= 1;
        }
        let authorization = self.order.authorization;
        if world.strikes(Fault::Cancel) {
            world.later(0..2, move |state| state.cancel(authorization));
        }
        if world.strikes(Fault::Drain) {
            world.later(0..1, move |state| state.set_balance(payer, 0));
        }
    }

    fn react(&mut self, reply: Option<&Reply>) {
        let keeps_its_payment = self.world.plan.settings.policy == Policy::SamePayload;
        let code = reply.and_then(|reply| reply.problem.as_ref()).map(|problem| problem.code.as_str());
        match (reply.map(|reply| reply.status), code) {
            (_, Some("identifier_conflict")) => reply.into_iter().for_each(|reply| self.mend(reply)),
            (Some(410), _) if self.plan.guessable => self.order.authorization = self.sign(),
            (Some(403), _) if keeps_its_payment => {
                self.denials += 1;
                self.order.authorization = self.sent[self.denials % self.sent.len()];
            }
            (Some(402 | 403 | 409), _) => {
                self.fund();
                self.order.authorization = self.sign();
            }
            _ => {
                let is_stale = self.world.state().objection(self.order.authorization).is_some();
                let chance = if keeps_its_payment && !is_stale { 0.0 } else { 0.5 };
                if self.world.chance(chance) {
                    self.order.authorization = self.sign();
                }
            }
        }
    }

    fn mend(&mut self, conflict: &Reply) {
        let sent = self.world.state().history.authorizations[self.order.authorization].terms;
        self.terms = sent;
        turn_back(conflict, &mut self.order.caller, &mut self.terms);
        if self.terms != sent {
            self.order.authorization = self.world.state().sign(self.plan.payer, None, true, self.terms);
        }
        if conflict.problem.iter().any(|problem| problem.differs.iter().any(|part| part == "path")) {
            self.order.item ^= 1;
        }
    }

    /// Often just enough for one purchase, so that a settled authorization then reads as unfunded.
    fn fund(&self) {
        let is_tight = self.world.chance(0.5);
        let mut state = self.world.state();
        let coins = if is_tight && state.is_stormy() { 1 } else { 10 };
        state.set_balance(self.plan.payer, coins);
    }

    fn sign(&self) -> usize {
        let keeps_nonce = self.plan.keeps_nonce && self.world.chance(0.9);
        let mut state = self.world.state();
        let nonce = state.history.authorizations[self.order.authorization].nonce;
        let nonce = Some(nonce).filter(|nonce| keeps_nonce && !state.is_spent(*nonce));
        state.sign(self.plan.payer, nonce, true, self.terms)
    }

    /// One of this payer's last few authorizations, whichever purchase it was for.
    fn recently_signed(&self) -> usize {
        let skipped = self.world.below(3);
        let state = self.world.state();
        let signed = state.history.authorizations.iter().enumerate().rev();
        let mut own = signed.filter(|(_, signed)| signed.payer == self.plan.payer);
        own.nth(skipped).map_or(self.order.authorization, |(authorization, _)| authorization)
    }

    fn remember(&mut self, authorization: usize) {
        if !self.sent.contains(&authorization) {
            self.sent.push(authorization);
        }
    }
}
