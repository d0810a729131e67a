-- Pause or resume all claims. args: paused. Returns 1 if the state has changed.

local changed
if args.paused then changed = call('HSETNX', K.epoch, 'paused', now) else changed = call('HDEL', K.epoch, 'paused') end
if changed == 1 then roster_changed() end -- makes every worker read the pause
return changed
