-- In a new epoch, while claims are held: a worker states the objects whose daemons it runs.
-- args: worker, epoch, pins: {key, name, lane, version}. ARGV[2..]: their bodies.

require_worker()
for i, pin in ipairs(args.pins) do
  local hash = K.object .. pin.key
  if not call('HGET', hash, 'version') then
    -- If no list brings it back, its pass finds out that it is gone.
    call('HSET', hash, 'version', pin.version, 'body', ARGV[i + 1], 'name', pin.name, 'lane', pin.lane, 'unlisted', 1)
    call('PERSIST', hash)
  end
  call('HSET', hash, 'pin', pin.lane)
  wake(pin.key, 'fresh')
end
announce()
