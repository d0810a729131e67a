-- Read how the fleet is doing, at one moment. args: work (whether to look at the queue and the running passes too).
-- Returns JSON, in which an empty list looks like an empty object.

local MOST_PASSES, CHUNK = 1000, 1000

-- How many of a lane's objects are due. One that is due in several bands counts once.
local function count_due(queues)
  table.sort(queues, function(a, b) return a.due > b.due end)
  local count = queues[1].due
  for i = 2, #queues do
    for first = 0, queues[i].due - 1, CHUNK do
      local keys, counted = call('ZRANGE', queues[i].name, first, math.min(first + CHUNK, queues[i].due) - 1), {}
      for j = 1, i - 1 do
        for k, due in ipairs(call('ZMSCORE', queues[j].name, unpack(keys))) do
          if due and tonumber(due) <= now then counted[k] = true end
        end
      end
      for k = 1, #keys do
        if not counted[k] then count = count + 1 end
      end
    end
  end
  return count
end

local function survey_queue()
  local depth, scheduled, oldest = 0, 0, now
  for _, lane in ipairs(call('ZRANGE', K.lanes, 0, -1)) do
    local queues = {}
    for i, band in ipairs(BANDS) do
      local name = K.queue .. band .. ':' .. lane
      queues[i] = {name = name, due = call('ZCOUNT', name, '-inf', now)}
      scheduled = scheduled + call('ZCARD', name) - queues[i].due
      oldest = math.min(oldest, tonumber(call('ZRANGE', name, 0, 0, 'WITHSCORES')[2] or now))
    end
    depth = depth + count_due(queues)
  end
  return {depth = depth, scheduled = scheduled, oldest = oldest, locked = call('ZCARD', K.running)}
end

local function survey_passes()
  local passes, running = {}, call('ZRANGE', K.running, 0, MOST_PASSES - 1, 'WITHSCORES')
  for i = 1, #running, 2 do
    local o = read(K.object .. running[i], 'name', 'owner', 'handler')
    o.kind, o.since = kind_of(running[i]), tonumber(running[i + 1])
    passes[#passes + 1] = o
  end
  return passes
end

return cjson.encode({
  now = now,
  epoch = read(K.epoch, 'id', 'hold_until', 'paused', 'lapsed'),
  leader = call('GET', K.leader) or nil,
  watches = call('GET', K.watches) or nil,
  leased = call('ZRANGEBYSCORE', K.leases, '(' .. now, '+inf'),
  states = args.work and call('HGETALL', K.states) or nil,
  queue = args.work and survey_queue() or nil,
  passes = args.work and survey_passes() or nil,
})
