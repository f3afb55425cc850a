// The lab's outside world: DNS, HTTP/1.1, HTTP/2, and TCP and UDP echoes. It logs all that reaches it.
'use strict';
const dgram = require('dgram');
const fs = require('fs');
const http = require('http');
const http2 = require('http2');
const net = require('net');
const { once } = require('events');

const LAB = process.env.LAB;
// Nothing here listens on 203.0.113.30 or 2001:db8::30: those are for servers that a test starts.
const ADDRESSES = ['203.0.113.10', '203.0.113.20', '203.0.113.200', '10.77.0.5', '2001:db8::10'];
const NAMES = {
  'api.example.test': ['203.0.113.10'],
  'neighbour.example.test': ['203.0.113.10'],
  'api.elsewhere.test': ['203.0.113.10'], // which the certificate there does not name
  'other.example.test': ['203.0.113.20'],
  'eu.cdn.example.test': ['203.0.113.20'],
  'own.example.test': ['203.0.113.30'],
  'own6.example.test': ['2001:db8::30'],
  'guarded.example.test': ['203.0.113.200'], // for --protect
  'intranet.example.test': ['10.77.0.5'],
  'loop.example.test': ['127.0.0.1'],
  'six.example.test': ['2001:db8::10'],
  'dual.example.test': ['2001:db8::10', '203.0.113.10'],
  'half.example.test': ['203.0.113.30', '203.0.113.10'], // its first address refuses
  'lame.example.test': ['2001:db8::99', '203.0.113.10'], // its IPv6 address never answers
};
// Real clients have these names built in. A test that needs one serves it itself.
for (const name of fs.readFileSync(`${__dirname}/vendors.txt`, 'utf8').split('\n').filter(Boolean)) {
  NAMES[name] = ['203.0.113.30'];
}

const logFile = fs.openSync(`${LAB}/world.jsonl`, 'a');
const log = (entry) => fs.writeSync(logFile, JSON.stringify(entry) + '\n');

async function sendZeros(response, count) {
  const block = Buffer.alloc(1 << 16);
  response.setHeader('content-length', count);
  for (let left = count; left > 0; left -= block.length) {
    if (!response.write(block.subarray(0, Math.min(left, block.length)))) await once(response, 'drain');
  }
  response.end();
}

const ROUTES = {
  '/echo': (response, seen) => response.end(JSON.stringify(seen)),
  '/zeros': (response, seen) => sendZeros(response, Number(seen.url.split('?')[1])).catch(() => {}),
  '/redirect': (response) => {
    response.writeHead(307, { location: 'https://other.example.test/redirected' });
    response.end();
  },
};

function serve(request, response) {
  let body = '';
  let length = 0;
  request.on('error', () => {});
  request.on('data', (chunk) => {
    if (length < 4096) body += chunk.toString('utf8', 0, 4096);
    length += chunk.length;
  });
  request.on('end', () => {
    const { httpVersion: version, method, url, headers } = request;
    const seen = { kind: 'http', tls: Boolean(request.socket.encrypted), version, method, url, headers, length, body };
    log(seen);
    (ROUTES[url.split('?')[0]] || (() => response.end('ok\n')))(response, seen);
  });
}

function addressBytes(address) {
  if (net.isIPv4(address)) return address.split('.').map(Number);
  const [head, tail] = address.split('::').map((part) => part.split(':'));
  const groups = [...head, ...Array(8 - head.length - tail.length).fill('0'), ...tail];
  return [...Buffer.from(groups.map((group) => group.padStart(4, '0')).join(''), 'hex')];
}

function answer(query) {
  const labels = [];
  let at = 12;
  for (; query[at]; at += query[at] + 1) labels.push(query.toString('latin1', at + 1, at + 1 + query[at]));
  const name = labels.join('.').toLowerCase();
  const type = query.readUInt16BE(at + 1);
  const known = NAMES[name] || (name.endsWith('.many.example.test') ? ['203.0.113.20'] : null);
  const records = (known || []).map(addressBytes).filter((bytes) => bytes.length === { 1: 4, 28: 16 }[type]);
  log({ kind: 'dns', name });
  return Buffer.from([
    ...[query[0], query[1], 0x85, known ? 0x80 : 0x83, 0, 1, 0, records.length, 0, 0, 0, 0],
    ...query.subarray(12, at + 5),
    ...records.flatMap((bytes) => [0xc0, 12, 0, type, 0, 1, 0, 0, 0, 60, 0, bytes.length, ...bytes]),
  ]);
}

function listen(server, address, port) {
  server.on('connection', (socket) => {
    socket.on('error', () => {});
    log({ kind: 'connect', address, port, peer: socket.remoteAddress });
  });
  return once(server.listen({ host: address, port, backlog: 4096 }), 'listening');
}

function bind(address, port, reply) {
  const socket = dgram.createSocket(net.isIPv4(address) ? 'udp4' : 'udp6');
  socket.on('message', (message, from) => socket.send(reply(message), from.port, from.address));
  return once(socket.bind(port, address), 'listening');
}

function echoDatagrams(address, port) {
  return bind(address, port, (message) => {
    log({ kind: 'udp', address, port });
    return message;
  });
}

const secure = { key: fs.readFileSync(`${LAB}/server.key`), cert: fs.readFileSync(`${LAB}/server.pem`), allowHTTP1: true };
Promise.all([
  bind('203.0.113.53', 53, answer),
  ...ADDRESSES.flatMap((address) => [
    listen(http2.createSecureServer(secure, serve), address, 443),
    listen(http.createServer(serve), address, 80),
    listen(net.createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket)), address, 7000),
    echoDatagrams(address, 7000),
    echoDatagrams(address, 443),
  ]),
]).then(() => fs.writeFileSync(`${LAB}/ready`, ''));
