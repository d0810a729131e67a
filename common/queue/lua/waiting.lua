-- What a running pass waits for. args: key, token, and one of:
--   topic    wake the object when this topic changes
--   lock     take this named lock, or else a place in the line for it
--   unlock   give this named lock back
-- Returns 1, or 0 if the object's lock is not the caller's or the named lock is not available.

local key = args.key
local hash = K.object .. key
if call('HGET', hash, 'lock') ~= args.token then return 0 end

if args.topic then
  subscribe(key, args.topic)
elseif args.unlock then
  unlock_named(key, args.unlock)
  announce()
elseif args.lock then
  local epoch, topic = current_epoch(), 'lock/' .. args.lock
  -- A join may have stated a lock just as the pass was giving it back.
  local former = call('HGET', hash, 'named')
  if former and former ~= args.lock then
    unlock_named(key, former)
    announce()
  end
  local oldest = call('ZRANGE', K.waiters .. topic, 0, 0)[1]
  -- Early in an epoch, a lock that looks free may belong to a worker that has yet to join.
  if not epoch or now < tonumber(epoch.hold_until) or (oldest or key) ~= key
      or (call('HGET', K.locks, args.lock) or key) ~= key then
    subscribe(key, topic)
    return 0
  end
  call('ZREM', K.waiters .. topic, key)
  call('HSET', K.locks, args.lock, key)
  call('HSET', hash, 'named', args.lock)
end
return 1
