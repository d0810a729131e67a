-- Drop the bodies of the objects that have gone and wait for their last pass. args: watcher, epoch. Returns how many.

require_watcher()
local shed = 0
for _, lane in ipairs(call('ZRANGE', K.lanes, 0, -1)) do
  for _, key in ipairs(call('ZRANGE', K.queue .. BANDS[1] .. ':' .. lane, 0, -1)) do
    local o = read(K.object .. key, 'unlisted', 'lock')
    if o.unlisted and not o.lock and call('HDEL', K.object .. key, 'body', 'packed') > 0 then shed = shed + 1 end
  end
end
return shed
