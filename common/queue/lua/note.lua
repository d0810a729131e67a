-- The watcher's small writes. They are made by a script because a full Redis refuses plain ones.
-- args: watcher, epoch, and one of: listing, watches and listed (with lease), stamps, reached.

require_watcher()
if args.listing then return call('HINCRBY', K.epoch, 'listing', 1) end
if args.watches then call('SET', K.watches, args.watches, 'PX', args.lease) end
if args.listed then call('SET', K.listed, args.listed, 'PX', args.lease) end
if args.reached then call('HSET', K.epoch, 'reached', args.reached) end
for lane, stamp in pairs(args.stamps or {}) do call('HSET', K.stamps, lane, stamp) end
