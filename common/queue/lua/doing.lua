-- A running pass says what it is doing. A handler waits for this, so it goes without the prelude.
-- args: key, token, and one of:
--   handler  it starts this one, which is to run again if the lock lapses
--   slow     it has been in this handler for a while, which is only for people to read
--   excuse   its process is about to be killed on purpose
-- Returns 1, or 0 if the object's lock is not the caller's.

local call, args = redis.call, cjson.decode(ARGV[1])
local hash = K.object .. args.key
if call('HGET', hash, 'lock') ~= args.token then return 0 end

if args.handler then
  call('HSET', hash, 'handler', args.handler)
elseif args.slow then
  call('HSET', hash, 'slow', args.slow)
elseif args.excuse then
  call('HSET', hash, 'excused', 1)
  call('HDEL', hash, 'handler')
end
return 1
