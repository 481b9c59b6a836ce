//! What each quota account holds, as a plain type.

use crate::base::arena::Region;
use crate::base::table::Table;

pub struct Balances {
    accounts: Table<usize>,
    /// Whether an account has been emptied since the table was last compacted.
    has_empty_account: bool,
    /// The sum of the charges that found no room in the table. Any account's refund may be for
    /// those, so a double refund then shows once the sum is used up.
    unlisted: usize,
}

impl Balances {
    pub fn new(region: Region) -> Self {
        Self {
            accounts: Table::new(region),
            has_empty_account: false,
            unlisted: 0,
        }
    }

    fn balance(&mut self, account: u64) -> Option<&mut usize> {
        let index = self.accounts.find(account, |_| true)?;
        Some(&mut self.accounts[index])
    }

    pub fn charge(&mut self, account: u64, amount: usize) {
        if let Some(balance) = self.balance(account) {
            *balance = balance.saturating_add(amount);
        } else if self.accounts.insert(account, amount).is_some() {
        } else if core::mem::take(&mut self.has_empty_account) {
            self.accounts.retain(|&balance| balance > 0);
            self.charge(account, amount);
        } else {
            self.unlisted = self.unlisted.saturating_add(amount);
        }
    }

    /// The most that `account` can hold, since some of its charges may be unlisted.
    pub fn at_most(&mut self, account: u64) -> usize {
        let listed = self.balance(account).map_or(0, |balance| *balance);
        listed.saturating_add(self.unlisted)
    }

    /// Fails with what the account held, if that is less than `amount`.
    pub fn refund(&mut self, account: u64, amount: usize) -> Result<(), usize> {
        let held = self.balance(account).map_or(0, |balance| {
            core::mem::replace(balance, balance.saturating_sub(amount))
        });
        self.has_empty_account |= held > 0 && held <= amount;
        let rest = amount.saturating_sub(held);
        self.unlisted = self.unlisted.checked_sub(rest).ok_or(held)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::host_tests::{region, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn right_refunds_pass_in_any_room_and_one_more_does_not(
            bytes in 0..2000usize,
            steps in prop::collection::vec((0..60usize, 1..9usize, any::<bool>()), 0..300),
        ) {
            let (mut balances, mut model) = (Balances::new(region(bytes)), [0; 60]);
            for (account, amount, charges) in steps {
                if charges {
                    balances.charge(account as u64, amount);
                    model[account] += amount;
                } else if model[account] >= amount {
                    prop_assert_eq!(balances.refund(account as u64, amount), Ok(()));
                    model[account] -= amount;
                } else if balances.unlisted == 0 {
                    prop_assert_eq!(balances.refund(account as u64, amount), Err(model[account]));
                    model[account] = 0;
                }
            }
            for (account, amount) in (0..).zip(model) {
                prop_assert_eq!(balances.refund(account, amount), Ok(()));
            }
            prop_assert_eq!(balances.refund(0, 1), Err(0));
        }
    }
}
