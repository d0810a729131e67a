-- A running pass says what it is doing. A handler waits for this, so it goes without the prelude.
-- args: hash (its object's), token, and one of:
--   handler  it starts this one, which is to run again if the lock lapses
--   slow     it has been in this handler for a while, which is only for people to read
--   excuse   its process is about to be killed on purpose

local call, args = redis.call, cjson.decode(ARGV[1])
if call('HGET', args.hash, 'lock') ~= args.token then return end

if args.handler then
  call('HSET', args.hash, 'handler', args.handler)
elseif args.slow then
  call('HSET', args.hash, 'slow', args.slow)
elseif args.excuse then
  call('HSET', args.hash, 'excused', 1)
  call('HDEL', args.hash, 'handler')
end
