-- Hold all claims, or let them go on. args: paused. Returns 1 if that is a change.

local changed
if args.paused then changed = call('HSETNX', K.epoch, 'paused', now) else changed = call('HDEL', K.epoch, 'paused') end
if changed == 1 then roster_changed() end -- which has every worker look
return changed
