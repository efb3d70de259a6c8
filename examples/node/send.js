// Sends the calls on stdin, one to a line and in order, and prints their results.

import { randomUUID } from 'node:crypto'
import { text } from 'node:stream/consumers'
import { Consumer, ProduceAcks, Producer } from '@platformatic/kafka'
import { parse, stringify } from 'lossless-json'
import { keysOf, partitionOf } from './keys.js'
import { sealed } from './seal.js'

const WAIT_SECONDS = 60

const { TOOLRAIL_KAFKA: kafka, TOOLRAIL_NAMESPACE: namespace = 'toolrail' } = process.env
if (!kafka) fail('Set TOOLRAIL_KAFKA to the address that `toolrail up` prints.')
const connection = { clientId: 'toolrail-example', bootstrapBrokers: kafka.split(',') }

function fail (message) {
  console.error(message)
  process.exit(1)
}

/** This client reads only in a group. One of our own gets every partition. */
function newConsumer () {
  const groupId = `${namespace}.example-${randomUUID()}`
  return new Consumer({ ...connection, groupId, autocommit: false, maxWaitTime: 100 })
}

/** The catalog's entries as they are now, the lowest versions first. */
async function readCatalog () {
  const [consumer, topics, entries] = [newConsumer(), [`${namespace}.catalog`], new Map()]
  const [end] = (await consumer.listOffsets({ topics })).get(topics[0])
  if (end > 0n) {
    for await (const { key, value, offset } of await consumer.consume({ topics, mode: 'earliest' })) {
      if (value?.length) entries.set(String(key), JSON.parse(value))
      else entries.delete(String(key))
      if (offset + 1n >= end) break
    }
  }
  await consumer.close(true)
  return [...entries.values()].sort((a, b) => a.version - b.version)
}

async function recordOf (call, token, catalog) {
  if (typeof call.id !== 'string') throw new Error('a call needs an id')
  const entry = catalog.find(({ name, version }) =>
    name === call.tool && version === Number(call.tool_version ?? version))
  if (!entry) throw new Error(`the catalog has no tool ${call.tool} of that version`)
  const templates = entry.keys ?? (entry.key ? [entry.key] : [])
  const keys = keysOf(templates, entry.input_schema, call.arguments, call.principal)
  const after = [...call.after ?? [], ...toFollow(call, entry.toolset, keys)]
  if (after.length && !(entry.highest_v >= 2)) throw new Error('the workers are too old for `after`')
  const key = keys[0] ?? call.id
  const { sealing_key: sealingKey } = catalog.find(each => each.name === call.tool && each.sealing_key) ?? {}
  const sent = sealingKey ? await sealed(call, sealingKey, namespace) : call
  return {
    topic: entry.topic,
    partition: partitionOf(key, entry.partitions),
    key: Buffer.from(key),
    value: Buffer.from(stringify({ ...sent, ...(after.length && { v: 2, after }), reply: { token } }))
  }
}

const latest = new Map() // the last call on each key

/** The earlier calls on its keys that Kafka alone would not keep ahead of this one. */
function toFollow (call, toolset, keys) {
  const lanes = keys.map(key => `${toolset} ${key}`)
  const earlier = [...new Set(lanes.map(lane => latest.get(lane)))]
    .filter(other => other && (other.follows || other.first !== keys[0]))
  const name = { id: call.id, tenant: call.principal?.tenant }
  const follows = Boolean(earlier.length || call.after?.length)
  const own = { name, first: keys[0], follows }
  for (const lane of lanes) latest.set(lane, own)
  return earlier.map(other => other.name)
}

const lines = (await text(process.stdin)).split('\n').filter(line => line.trim())
const catalog = await readCatalog().catch(error => fail(`Can't read the catalog: ${error.message}`))
const tokens = lines.map(() => randomUUID())
const records = []
for (const [n, line] of lines.entries()) {
  try {
    records.push(await recordOf(parse(line), tokens[n], catalog))
  } catch (error) {
    fail(`Nothing was sent. Call ${n + 1}: ${error.message}`)
  }
}
if (!records.length) process.exit()

// Note where the results end before sending, or a quick one would be missed.
const [consumer, topic] = [newConsumer(), `${namespace}.results`]
const ends = (await consumer.listOffsets({ topics: [topic] })).get(topic)
const offsets = ends.map((offset, partition) => ({ topic, partition, offset }))

const timer = setTimeout(fail, WAIT_SECONDS * 1000, 'Some calls may still run. Send the same ids again.')
const producer = new Producer({ ...connection, idempotent: true, acks: ProduceAcks.ALL })
for (const record of records) await producer.send({ messages: [record] })
await producer.close()
console.error(`sent ${records.length}`)

const results = new Map(tokens.map(token => [token, null]))
let missing = tokens.length
for await (const { value } of await consumer.consume({ topics: [topic], mode: 'manual', offsets })) {
  const token = JSON.parse(value).reply?.token
  if (results.get(token) !== null) continue // another sender's, or a repeat
  results.set(token, String(value))
  if (!--missing) break
}
clearTimeout(timer)
await consumer.close(true)
for (const result of results.values()) console.log(result)
